"""auth_to_local, held to Hadoop's own KerberosName."""

from random import Random
from urllib.parse import quote, unquote_plus

import pytest

from router.security.user_names import NameRules
from tests.real.helpers import run_java

REALM = "A.TEST"
NAMES = [
    *("a", "a@A.TEST", "Ab/h@A.TEST", "a/h", "rm/h@B.TEST", "Bob@B.TEST", "ops/h@Z", "c@C.TEST", "d@D", "e@E"),
    *("a.b@CORP.TEST", "a.b@CORPxTEST", "a_b-admin@CORP.TEST", "Zoë@CORP.TEST", "u٣@CORP.TEST"),
]
# The router must take all of these.
USUAL_RULES = [
    r"""RULE:[2:$1@$0](rm@.*\.TEST)s/.*/yarn/ RULE:[1:$1@$0](.*@B\.TEST)s/@.*///L
        RULE:[2:$2-$1](.*-ops)s/(.*)-(o)/$2$1/ RULE:[1:$0$1](C.*)s/[A-Z.]/x/g RULE:[1:$1@$0](.*@D) DEFAULT""",
    r"RULE:[1:$1@$0](.*@\QCORP.TEST\E$)s/@\QCORP.TEST\E$// RULE:[2:$1@$0](.*@\QA.TEST\E$)s/@\QA.TEST\E$//DEFAULT",
    r"RULE:[1:$1]s/(.*)\.(.*)/$1\.$2/",
    r"RULE:[1:$1@$0]s/(?i)^(?<user>[^@]+?)(-admin)?@corp\.test$/${user}/L",
    r"RULE:[1:$1](\w+) RULE:[1:$1](u\d)s/.*/digit/ RULE:[1:$1]s/[^a-z0-9-]/_/g",
    r"RULE:[1:$1]s/(a)/$10\$1/ RULE:[2:$0]",
    "RULE:[0:nobody] RULE:[1:$1]() RULE:[1:$1]s//x/ DEFAULT/L",
    "RULE:[1:$1]s/.*?/-/g",
]

CHARACTERS = [*"aaabbbAB1..._-é", "\\.", "\\-", "\\w", "\\W", "\\d", "\\S", "\\x61", "\\Qa.\\E", "\\@", "]", "}"]
SET_MEMBERS = [*"abB1._-^&|~é", "a-b", "A-Z", "0-9", "Z-a", "\\w", "\\D", "\\]", "\\Q-]\\E"]
REPEATS = ["*", "+", "?", "*?", "+?", "??", "*+", "++", "?+", "{2}", "{0,1}", "{1,}", "{1,2}?", "{0}"]
OPENINGS = ["(", "(", "(", "(", "(?:", "(?:", "(?<n>", "(?=", "(?!", "(?<=", "(?<!"]
ODDITIES = [
    *("[", "]", "(", "{", "*", "\\", "&&", "{,2}", "{2,1}", "[a[b]]", "[a-z&&[^b]]", "[]a]", "[[:alpha:]]", "(?i)"),
    *("\\b", "\\1", "\\p{Lower}", "\\h", "\\v", "\\0141", "\\Q", "\\E", "\\Q\\E", "(?P<p>a)", "(?#)", "(?>a)", "\\é"),
]
REPLACEMENTS = [*"xY._", "$0", "$0", "$1", "<$1>", "<$2>", "$11", "$01", "${n}", "\\.", "\\$1", "\\\\", "\\1", "\\n"]


class Generator(Random):
    def some(self, make, most, least=0):
        return "".join(make() for _ in range(self.randint(least, most)))

    def expression(self, depth):
        return "|".join(self.some(lambda: self.term(depth), 3) for _ in range(self.choice([1, 1, 1, 2])))

    def term(self, depth):
        roll = self.random()
        if roll < 0.02:
            return self.choice(ODDITIES)
        if roll < 0.1:
            return self.choice(["^", "$", "\\A", "\\z", "\\Z"])
        if roll < 0.25:
            atom = f"[{self.choice(['', '^'])}{self.some(lambda: self.choice(SET_MEMBERS), 3, 1)}]"
        elif roll < 0.6 and depth:
            atom = f"{self.choice(OPENINGS)}{self.expression(depth - 1)})"
        else:
            atom = self.choice(CHARACTERS)
        return atom + self.choice(REPEATS) * (self.random() < 0.4)

    def rule(self):
        count = self.choice([1, 1, 1, 2])
        template = self.choice([*["$1"] * 12, "$1@$0", "$1.$0", f"${count}-$1", "$01", "$10", "$"])
        condition = f"({self.expression(0)}{self.choice(['', '.*'])})" * (self.random() < 0.3)
        search = "(?i)" * (self.random() < 0.1) + self.expression(2)
        replacement = self.some(lambda: self.choice(REPLACEMENTS), 2) + self.choice([*[""] * 30, "$", "\\"])
        substitution = f"s/{search}/{replacement}/{self.choice(['', 'g'])}" * (self.random() < 0.9)
        return f"RULE:[{count}:{template}]{condition}{substitution}{self.choice(['', '', '', '/L', 'L'])}"

    def rules(self):
        return self.choice([" ", "\n", ""]).join([self.rule(), *["DEFAULT"] * self.randint(0, 1)])

    def principal(self):
        def component():
            return self.some(lambda: self.choice("aaaaabbbbAB11._-]^ éÉ٣İ"), 6, 1)

        return component() + f"/{component()}" * (self.random() < 0.25) + self.choice(["@A.TEST"] * 5 + ["@b", ""])


def in_hadoop(cases, directory):
    (directory / "cases").write_text("".join(" ".join(map(quote, [rules, *names])) + "\n" for rules, names in cases))
    return [unquoted(line) for line in run_java("ShortNames", directory / "cases").stdout.splitlines()]


def unquoted(line):
    """Hadoop refuses an empty user a step later."""
    return ["none" if word == "=" else unquote_plus(word) for word in line.split()]


def in_router(rules, names):
    found = [rules.short_name(name, REALM) for name in names]
    return ["none" if each is None else f"={each}" for each in found]


@pytest.mark.real
@pytest.mark.parametrize(("seed", "count"), [(0, 5000), pytest.param(1, 200_000, marks=pytest.mark.full)])
def test_rules_give_hadoops_users_or_are_refused(tmp_path, seed, count):
    generator = Generator(seed)
    cases = [(rules, NAMES) for rules in USUAL_RULES]
    cases += [(generator.rules(), [generator.principal() for _ in range(8)]) for _ in range(count)]
    taken = 0
    for (text, names), wanted in zip(cases, in_hadoop(cases, tmp_path), strict=True):
        try:
            rules = NameRules(text)
        except ValueError:
            assert text not in USUAL_RULES
            continue
        taken += 1
        assert in_router(rules, names) == wanted, (text, names)
    assert taken > count / 3


@pytest.mark.parametrize(
    "rule", ["s/[a-z&&[^b]]//", r"s/\bx//", r"s/(a)\1//", "s/(a*)+//", "s/a{,2}//", "s/a/$1/", "s/a/$/", "(a(b))"]
)
def test_a_rule_that_hadoop_may_read_otherwise_is_refused_by_name(rule):
    with pytest.raises(ValueError, match=r"RULE:\[1:\$1\]"):
        NameRules(f"RULE:[1:$1]{rule} DEFAULT")


@pytest.mark.parametrize("name", ["a\rb", "a\u2028", "a\U0001f600", "a" * 2000])
def test_a_principal_that_hadoop_may_match_otherwise_gets_no_user(name):
    assert NameRules("RULE:[1:$1](a.*)s/.*/admin/ DEFAULT").short_name(f"{name}@{REALM}", REALM) is None
