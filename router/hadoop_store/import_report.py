"""What an import did, or would do."""

from dataclasses import dataclass, field


@dataclass
class ImportCounts:
    """The account of one kind of row."""

    added: int = 0
    present: int = 0  # Our store already had it.
    # Why -> the rows' names.
    left_out: dict[str, list[str]] = field(default_factory=dict)

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(name)


@dataclass
class ImportReport:
    dry_run: bool
    members: ImportCounts = field(default_factory=ImportCounts)
    policies: ImportCounts = field(default_factory=ImportCounts)
    applications: ImportCounts = field(default_factory=ImportCounts)
    reservations: ImportCounts = field(default_factory=ImportCounts)
    policy_diff: str = ""
    # What the operator should know or do.
    notes: list[str] = field(default_factory=list)

    @property
    def parts(self) -> dict[str, ImportCounts]:
        return {name: part for name, part in vars(self).items() if isinstance(part, ImportCounts)}
