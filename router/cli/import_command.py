"""yarn-router import-hadoop"""

from dataclasses import asdict

from router.cli import output
from router.cli.options import Json
from router.cli.store_commands import DEFAULT_STORE, Progress, StoreChoice
from router.user_files import UserError
lazy from router.hadoop_store.import_report import ImportReport
lazy from router.hadoop_store.source import SourceError
lazy from router.hadoop_store.source_urls import source_for
lazy from router.runtime import logs
lazy from router.runtime.import_wiring import run_import
lazy from statestore.urls import without_password

_NAMES_SHOWN = 10


def import_hadoop(
    source: str, /, *, choice: StoreChoice = DEFAULT_STORE, dry_run: bool = False, json: Json = False
) -> None:
    """Take over the sub-clusters, policies and homes of a Hadoop federation. It can be repeated.

    Args:
        source: Hadoop's store, which is only read: mysql://USER:PASSWORD@HOST:PORT/DATABASE or
            zookeeper://HOST:PORT[,HOST:PORT][/PATH].
        dry_run: Only show what would be imported.
    """
    logs.configure("error", "text")  # Standard output is for the report.
    settings, report = choice.settings(), ImportReport(dry_run)
    try:
        reader = source_for(source)
        choice.run(lambda store: run_import(reader, store, settings, report, Progress("read")))
    except SourceError as error:
        raise UserError(f"source {without_password(source)}: {error}") from None
    if json:
        output.as_json(asdict(report))
    else:
        _show(report)


def _show(report: ImportReport) -> None:
    if report.policy_diff:
        output.text(f"{report.policy_diff.rstrip()}\n\n")
    output.table(
        ("", "TO ADD" if report.dry_run else "ADDED", "ALREADY HERE", "LEFT OUT"),
        (
            (kind, part.added, part.present, sum(map(len, part.left_out.values())))
            for kind, part in report.parts.items()
        ),
    )
    for kind, part in report.parts.items():
        for reason, names in part.left_out.items():
            more = [f"and {len(names) - _NAMES_SHOWN:,} more (--json lists all)"] if names[_NAMES_SHOWN:] else []
            print(f"\nLeft out of the {kind}, because {output.plain(reason)}")
            print("\n".join(f"  {output.plain(name)}" for name in (*names[:_NAMES_SHOWN], *more)))
    for note in (*report.notes, *["This was a dry run: nothing was imported."] * report.dry_run):
        print(f"\n{output.plain(note)}")
