"""Work is counted in calls of functions, so that a loaded machine changes nothing."""

import cProfile
import difflib
import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies.deciding import decide
from policies.model import Job
from policies.parsing import BUILT_IN, PolicyError, check, parse
from router.admin.line_diff import unified_diff
from router.admin.routeradmin_rules import QueuePolicy, edited
from tests.unit.test_policies import member

MEMBERS = [member(f"m{number}", labels={"zone": f"z{number % 5}"}) for number in range(20)]
SHAPES = {
    "queues": lambda n: f"match.queue = 'org.team{n}.*'",
    "one start": lambda n: f"match.queue = 'org.*.team{n}.*'",
    "inner text": lambda n: f"match.name = '*job{n}-*'",
    "wildcards": lambda n: f"match.name = '?[ab]job{n}-?'",
    "pairs": lambda n: f"match.user = 'u{n % 10}'\nmatch.tags = 't{n // 10}'\ntargets = ['zone=z{n % 5}']",
    "sizes": lambda n: f"match.min_size.memory = {10_000 - n}",
    "lists": lambda n: f"match.user = {[f'u{n}-{each}-*' for each in range(5)]}",
}


def calls(work):
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def policy(shape, numbers):
    return "".join(f"[[rule]]\n{SHAPES[shape](number)}\n" for number in numbers)


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_rules_are_four_times_the_work(shape):
    def work(count):
        re.purge()
        text = policy(shape, range(count))
        rules = parse(text, BUILT_IN)
        other = policy(shape, Random(0).sample(range(count), count))
        batch = [QueuePolicy(f"q{number}", "weighted", {"m1": 1.0}) for number in range(count)]
        return [
            calls(lambda: parse(text, BUILT_IN)),
            calls(lambda: check(rules, MEMBERS)),
            calls(lambda: unified_diff(text, other, "", "")),
            calls(lambda: edited(text, BUILT_IN, batch)),
        ]

    assert all(large < 5 * small for small, large in zip(work(100), work(400), strict=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_decision_does_not_grow_with_the_rules(shape):
    def work(count):
        rules = parse(policy(shape, range(count)), BUILT_IN)
        job = Job("u7", "org.team7.team7.x", "xajob7-x", tags=("t0",), size={"memory-mb": 1024})
        return calls(lambda: decide(rules, job, MEMBERS, Random(0)))

    assert work(1000) < 1.1 * work(50)


@pytest.mark.parametrize(
    ("tags", "length", "is_matched"), [(2, 1000, True), (10, 200, True), (100, 100, True), (100, 101, False)]
)
def test_of_many_long_tags_only_the_beginnings_are_compared(tags, length, is_matched):
    rules = parse("[[rule]]\nname = 'gpu'\nmatch.tags = '*gpu'", BUILT_IN)
    job = Job("u", "default", tags=("gpu".rjust(length, "x"),) * tags)
    assert (decide(rules, job, MEMBERS, Random(0)).rule.name == "gpu") == is_matched


@pytest.mark.parametrize("shape", SHAPES)
def test_a_rule_that_is_hidden_far_above_is_found(shape):
    with pytest.raises(PolicyError, match=r"rule 301 .*because rule #8 takes"):
        check(parse(policy(shape, [*range(300), 7]), BUILT_IN), MEMBERS)


LINES = st.lists(st.sampled_from("abcdefgh"), max_size=60)


@given(LINES, LINES)
def test_a_diff_leads_from_the_old_text_to_the_new(old, new):
    lines, result, position = unified_diff("\n".join(old), "\n".join(new), "", "").splitlines()[2:], [], 0
    for line in lines:
        if hunk := re.match(r"@@ -(\d+)(,0 )?", line):
            start = int(hunk[1]) - (not hunk[2])
            result, position = result + old[position:start], start
            continue
        if line[0] != "+":
            assert old[position] == line[1:]
            position += 1
        if line[0] != "-":
            result.append(line[1:])
    assert result + old[position:] == new
    assert bool(lines) == (old != new)


def test_a_diff_of_a_few_changes_is_difflibs():
    old = policy("queues", range(50))
    new = old.replace("team7.", "seven.").replace("team30.*'", "team30.*'\ntargets = 'a'") + "[[rule]]"
    for pair in ((old, new), ("", new), (old, "")):
        expected = difflib.unified_diff(*(text.splitlines() for text in pair), "old", "new", lineterm="")
        assert unified_diff(*pair, "old", "new") == "\n".join(expected)


def test_routeradmin_keeps_comments_and_is_not_misled_by_strings():
    kept = '# about b\n[[ "rule" ]] # it\'s b\npolicy = "reject"\nmessage = """\n[[rule]]\n\\""""\n'
    kept += '[rule.match]\nuser = "#"'
    text = f"# top\n[[rule]]\nmatch.queue = 'a'\nname = '''\n[[rule]]'''\n\n{kept}"
    assert edited(text, BUILT_IN, [], ["a"]) == f"# top\n{kept}\n"
    rules = parse(edited(text, BUILT_IN, [QueuePolicy('q"\\', "weighted", {"a.b": 1e-9})]), BUILT_IN).rules
    assert (len(rules), rules[0].name, rules[0].weights) == (3, 'queue root.q"\\', {"a.b": 1e-9})
    with pytest.raises(ValueError, match=r"written with \[\[rule\]\] tables"):
        edited("rule = [{ name = 'a' }]", BUILT_IN, [], ["a"])
