from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies.deciding import Verdict, decide
from policies.globs import Globs
from policies.matching import Match, MatchIndex, job_values
from policies.model import Job, Load, MemberView, QueueView
from policies.parsing import BUILT_IN, PolicyError, check, parse
from tests.real.helpers import run_java

IDLE = Load(memory=10_000, vcores=100)
WEIGHTS = "weights = { a = 1, b = 1, c = 1, d = 1 }"


def member(member_id, queues=None, largest=8192, load=IDLE, **more):
    views = {
        name: QueueView(f"root.{name}", True, load) if view is None else view for name, view in (queues or {}).items()
    }
    more.setdefault("largest_container", {"memory-mb": largest, "vcores": 8})
    return MemberView(member_id, load=load, queue=views.get, **more)


def job(memory=1024, user="alice", **more):
    return Job(user, **{"size": {"memory-mb": memory, "vcores": 1}, **more})


def rules(*bodies):
    return parse("".join(f"[[rule]]\n{body}\n" for body in bodies), BUILT_IN)


def pick(rule_set, the_job, members, seed=0):
    decision = decide(rule_set, the_job, members, Random(seed))
    assert set(decision.scores) | set(decision.rejected) == {each.id for each in members} or decision.refusal
    return next(iter(decision.scores), decision.verdict)


FLAWS = {
    None: {},
    "silent": {"obstacle": "not answering"},
    "small": {"largest": 512},
    "no gpu": {"largest_container": {"memory-mb": 8192, "vcores": 8}},
    "no label": {"node_labels": frozenset()},
    "stopped": {"queues": {"default": QueueView("root.default", False, IDLE)}},
}


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"reject"}))
@given(
    st.lists(st.sampled_from(list(FLAWS)), min_size=4, max_size=4), st.integers(), st.text(max_size=5), st.booleans()
)
def test_no_policy_picks_an_unfit_member_while_a_fit_one_may_come(name, flaws, seed, user, tiered):
    def build(member_id, flaw):
        capable = {"memory-mb": 512 if flaw == "small" else 8192, "vcores": 8, "gpu": 1}
        fine = {
            "queues": {"default": None},
            "node_labels": frozenset({"ssd"}),
            "largest_container": capable,
            "ramp": 0.5,
        }
        return member(member_id, **(fine | FLAWS[flaw]))

    members = [build(*pair) for pair in zip("abcd", flaws, strict=True)]
    text = f"policy = '{name}'\n{WEIGHTS * (name in ('weighted', 'priority', 'locality'))}\n"
    the_job = job(user=user, node_label="ssd", size={"memory-mb": 1024, "gpu": 1})
    decision = decide(rules(text + "targets = [['a', 'b'], ['*']]" * tiered), the_job, members, Random(seed))
    fit = {each.id for each, flaw in zip(members, flaws, strict=True) if flaw is None}
    assert (decision.verdict == Verdict.WAIT) == (not fit and "silent" in flaws)
    assert (decision.verdict == Verdict.PLACE) == (decision.verdict != Verdict.WAIT)
    # If none is fit, an RM is asked all the same.
    assert set(decision.scores) <= fit if fit else bool(decision.doubt) == bool(decision.scores)


@pytest.mark.parametrize("name", ["weighted", "sticky", "locality"])
@pytest.mark.parametrize("weights", [(3, 1, 0), (0.2, 0.3, 0.5), (100, 1, 10)])
def test_weights_give_their_shares(name, weights):
    rule_set = rules("policy = '{}'\nweights = {{ a = {}, b = {}, c = {} }}".format(name, *weights))
    members = [member(each) for each in "abc"]
    picks = Counter(pick(rule_set, job(user=str(n)), members, n) for n in range(3000))
    assert [picks[each] / 3000 for each in "abc"] == pytest.approx([each / sum(weights) for each in weights], abs=0.03)


@given(st.sampled_from(["user", "queue", "tag"]), st.sampled_from("abcde"), st.lists(st.text(max_size=8), max_size=20))
def test_sticky_moves_only_the_lost_members_keys(by, lost, keys):
    rule_set, members = rules(f"policy = 'sticky'\nby = '{by}'"), [member(each) for each in "abcde"]
    after = [each._replace(obstacle="down") if each.id == lost else each for each in members]
    for key in keys:
        the_job = job(**{"tags": (key,)} if by == "tag" else {by: key})
        home = pick(rule_set, the_job, members, seed=1)
        assert (pick(rule_set, the_job, after, seed=2) == home) == (home != lost)


@pytest.mark.real
def test_hash_placement_equals_hadoops(tmp_path):
    # The last one hashes to the smallest integer, whose absolute value overflows in Java.
    queues = ["default", "root.a", "größe", "🐘.ml", *(f"root.team-{n}" for n in range(200)), "polygenelubricants"]
    (tmp_path / "queues").write_text("\n".join(queues))
    for names in (["b", "a", "C"], [f"sc-{n}" for n in range(11)]):
        members = [member(each) for each in sorted(names)]
        ours = [pick(rules("policy = 'hash'"), job(queue=queue), members) for queue in queues]
        assert ours == run_java("HashPlacement", tmp_path / "queues", *names).stdout.split()


def test_priority_load_based_locality_and_reject():
    members = [
        member("a", load=IDLE._replace(used_memory=1)),
        member("b", hosts=frozenset({"node-1"})),
        member("c", obstacle="down"),
    ]
    assert pick(rules("policy = 'priority'\nweights = { a = 1, b = 2, c = 3 }"), job(), members) == "b"
    assert pick(rules("policy = 'priority'\nweights = { c = 3 }"), job(), members) == Verdict.WAIT
    assert pick(rules("policy = 'load-based'"), job(), members) == "b"
    assert pick(rules("policy = 'load-based'\nweights = { a = 1, b = 0 }"), job(), members) == "a"
    locality = rules("policy = 'locality'\nweights = { a = 1e9, b = 1e-9 }")
    assert pick(locality, job(locality=("Node-1", "/rack", "*")), members) == "b"
    assert pick(locality, job(locality=("node-2", "/rack", "*")), members) == "a"
    assert pick(locality, job(locality=("node-1", "*")), members) == Verdict.REFUSE
    assert pick(rules("policy = 'reject'"), job(), members[2:]) == Verdict.REFUSE


def test_least_loaded_reads_the_dominant_resource_pending_demand_and_the_queue():
    half = member("b", load=IDLE._replace(used_memory=5000))
    for busy in (IDLE._replace(used_vcores=90), IDLE._replace(waiting_memory=9000)):
        assert pick(rules(), job(), [member("a", load=busy), half]) == "b"
    capped = member("a", {"default": QueueView("root.default", True, Load(memory=2000, used_memory=1500))})
    assert pick(rules(), job(), [capped, member("b", {"default": None}, load=half.load)]) == "b"
    assert {pick(rules(), job(), [member("a"), member("b")], seed) for seed in range(20)} == {"a", "b"}


def test_the_queue_filter():
    members = [member("a"), member("b", {"ml": None}, obstacle="not answering")]
    assert pick(rules(), job(queue="ml"), members) == Verdict.WAIT
    assert pick(rules(), job(queue="new"), members) == "a"


def test_tiers_overflow_when_down_or_full_and_a_pin_never_spills():
    tiered, pinned = rules("targets = [['a'], ['zone=eu']]"), rules("targets = ['a']")
    full, down = member("a", load=IDLE._replace(used_memory=9500)), member("a", obstacle="down")
    spare, outsider = member("b", labels={"zone": "eu"}), member("c")
    assert [pick(tiered, job(), [first, spare, outsider]) for first in (member("a"), full, down)] == ["a", "b", "b"]
    assert pick(tiered, job(), [full, spare._replace(load=full.load), outsider]) == "a"
    assert [pick(pinned, job(), [first, spare]) for first in (full, down)] == ["a", Verdict.WAIT]
    assert pick(pinned, job(memory=9000), [down, member("b", largest=10_000)]) == Verdict.TOO_LARGE


@pytest.mark.parametrize(
    ("match", "accepted", "other"),
    [
        ("queue = 'root.ml.*'", {"queue": "ml.train"}, {"queue": "root.mlops"}),
        ("queue = 'root.team.short'", {"queue": "short"}, {"queue": "other"}),
        ("user = ['bob', 'svc-*']", {"user": "svc-etl"}, {"user": "Bob"}),
        ("type = 'Spark'", {"application_type": "SPARK"}, {}),
        ("name = '*nightly*'", {"name": "the\nnightly run"}, {"name": "daily"}),
        ("tags = ['GPU']", {"tags": ("x", "gpu")}, {"tags": ()}),
        ("node_label = 'ssd', user = 'alice'", {"node_label": "ssd"}, {"node_label": "ssd", "user": "bob"}),
        ("min_size = { memory = 2048 }, max_size = { memory = 4096 }", {"memory": 4096}, {"memory": 4097}),
    ],
)
def test_matching(match, accepted, other):
    rule_set = rules(f"name = 'it'\nmatch = {{ {match} }}")
    members = [member("a", {"short": QueueView("root.team.short", True, IDLE)})]
    assert [rule_set.rule_for(job(**each), members).name for each in (accepted, other)] == ["it", "(no rule)"]


PATTERNS = st.lists(st.text("ab*?[]!", max_size=7), min_size=1, max_size=2)
SIZES = st.dictionaries(st.sampled_from("xy"), st.integers(0, 2))
MATCHES = st.builds(Match, st.dictionaries(st.sampled_from(["name", "tags"]), PATTERNS), SIZES, SIZES)


def accepts(match, values, size):
    return (
        all(
            any(fnmatchcase(text, each) for text in values[name] for each in some)
            for name, some in match.patterns.items()
        )
        and all(size.get(name, 0) >= least for name, least in match.min_size.items())
        and all(size.get(name, 0) <= most for name, most in match.max_size.items())
    )


@given(
    st.lists(MATCHES, min_size=2, max_size=6),
    st.text("ab[]", max_size=6),
    st.lists(st.text("ab", max_size=3), max_size=2),
    SIZES,
)
def test_the_index_finds_what_a_plain_search_finds_and_covering_is_sound(matches, name, tags, size):
    values, index = job_values(job(name=name, tags=tuple(tags)), "root.default"), MatchIndex(matches)
    accepted = [accepts(match, values, size) for match in matches]
    assert index.first(values, size) == (accepted.index(True) if any(accepted) else None)
    for number, match in enumerate(matches):
        assert (covering := index.first_covering(match)) <= number
        assert accepted[covering] or not accepted[number]


def test_all_short_patterns_fit_and_cover_as_fnmatch_has_it():
    def words(letters, most):
        return ["".join(each) for length in range(most + 1) for each in product(letters, repeat=length)]

    patterns, texts = words("ab*?[]!", 4), words("ab[]", 3) + words("ab", 5)
    globs = Globs({pattern: 1 << number for number, pattern in enumerate(patterns)})
    for text in texts:
        numbers = [number for number, pattern in enumerate(patterns) if fnmatchcase(text, pattern)]
        assert (fitting := globs.fitting(text)) == sum(1 << number for number in numbers)
        assert not any(globs.covering(patterns[number]) & ~fitting for number in numbers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[rule]]\nname = ", "line 2|end of document"),
        ("```toml\n[[rule]]", "line 1.*```toml"),
        ("[[rule]]\nname = ''", "name is empty"),
        ("[[rules]]", "unknown key rules .did you mean 'rule'"),
        ("[rule]", "double brackets"),
        ("[[rule]]\nname = 'x'\nmatch = { queu = 'a' }", r"rule 1 \(x\): unknown key match.queu .did you mean 'queue'"),
        ("[[rule]]\npolicy = 'wieghted'", "did you mean 'weighted'"),
        ("[[rule]]\npolicy = 'os.system:x'", "unknown policy"),
        ("[[rule]]\npolicy = 'weighted'", "missing key `weights`"),
        ("[[rule]]\npolicy = 'weighted'\nweights = { east = -1 }", ">= 0"),
        ("[[rule]]\npolicy = 'weighted'\nweights = { east = nan }", "weights"),
        ("[[rule]]\npolicy = 'weighted'\nweights = { East = 1 }", "no sub-cluster is 'East' .did you mean 'east'"),
        ("[[rule]]\npolicy = 'weighted'\ntargets = 'west'\nweights = { east = 1 }", "none of its targets has a weight"),
        ("[[rule]]\npolicy = 'sticky'\nby = 'host'", "host"),
        ("[[rule]]\nweights = { east = 1 }", "unknown key weights"),
        ("[[rule]]\ntargets = [['east'], ['zone=us']]", "did you mean 'zone=eu'"),
        ("[[rule]]\ntargets = []", "empty list"),
        ("[[rule]]\nmatch.min_size.memroy = 1", "did you mean 'memory'"),
        ("[[rule]]\nmatch = { min_size = { vcores = 2 }, max_size = { vcores = 1 } }", "can never match"),
        (
            "[[rule]]\nmatch.queue = 'ml.*'\n[[rule]]\nmatch = { queue = 'root.ml.a*', user = 'x' }",
            "rule 2.*never match",
        ),
        ("[[rule]]\nname = 'x'\nmatch.user = 'a'\n[[rule]]\nname = 'x'", "same name"),
        (f"[[rule]]\nmatch.name = '{'[' * 1001}'", "a pattern may have 1,000 characters"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(PolicyError, match=message):
        check(parse(text, BUILT_IN), [member("east", labels={"zone": "eu"}), member("west")])


def test_a_queue_is_the_same_under_any_name_and_a_name_may_mean_several():
    etl = QueueView("root.x.etl", True, IDLE)
    members = [member(each, {"etl": etl, "root.x.etl": etl}) for each in "abc"]
    sticky = rules("policy = 'sticky'\nby = 'queue'")
    assert pick(sticky, job(queue="etl"), members) == pick(sticky, job(queue="root.x.etl"), members)
    members[1] = member("b", {"etl": etl._replace(path="root.ml.etl")})
    for pattern in ("root.ml.*", "root*"):
        assert pick(rules(f"match.queue = '{pattern}'\npolicy = 'reject'"), job(queue="etl"), members) == Verdict.REFUSE


def test_nobody_waits_for_a_member_without_weight():
    members = [member("a", largest=512), member("b", obstacle="down")]
    assert pick(rules("policy = 'weighted'\nweights = { a = 1 }"), job(), members) == "a"


def test_a_stored_plug_in_that_cannot_be_built_fails_only_its_own_jobs():
    @dataclass
    class Broken:
        def __post_init__(self):
            raise OSError("no licence file")

    stored = parse("[[rule]]\nmatch.user = 'bob'\npolicy = 'broken'", {"broken": Broken}, is_stored=True)
    assert [pick(stored, job(user=user), [member("a")]) for user in ("alice", "bob")] == ["a", Verdict.REFUSE]


@pytest.mark.parametrize("rule", ["", "targets = [['a'], ['b']]", "targets = [['b'], ['a']]"])
def test_a_cold_member_with_room_comes_before_a_full_one(rule):
    full = member("b", load=IDLE._replace(used_memory=IDLE.memory))
    assert pick(rules(rule), job(), [member("a", ramp=0), full]) == "a"


def test_an_overloaded_member_gives_way_only_to_a_brisk_one_with_room():
    tiered, slow = rules("targets = [['a'], ['b']]"), member("a", {"default": None}, is_overloaded=True)
    assert pick(tiered, job(), [slow, member("b", {"default": None})]) == "b"
    full = {"load": IDLE._replace(used_memory=IDLE.memory)}
    for other in ({"is_overloaded": True}, {"obstacle": "down"}, {"largest": 512}, full):
        assert pick(tiered, job(), [slow, member("b", {"default": None}, **other)]) == "a"


def test_a_cold_member_gives_way_to_one_with_room():
    tiered, cold = rules("targets = [['a'], ['b']]"), member("a", ramp=0)
    assert pick(tiered, job(), [cold, member("b")]) == "b"
    assert pick(tiered, job(), [cold, member("b", obstacle="down")]) == "a"
    picks = Counter(pick(tiered, job(), [cold._replace(ramp=0.25), member("b")], seed) for seed in range(400))
    assert 70 < picks["a"] < 130
