"""`lowtide dead-letters`."""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import counted, printable

from .options import Json, print_json

if TYPE_CHECKING:
    from lowtide.config import Connections
    from lowtide.status.refusals import RefusalIndex

app = typer.Typer(
    help="List refused input, count it, send it again, and resolve it.", no_args_is_help=True
)

Code = Annotated[str | None, typer.Option(help="Only letters with this code.")]
Whose = Annotated[str | None, typer.Option(help="Only this person's letters.")]
WithResolved = Annotated[bool, typer.Option("--all", help="Resolved letters too.")]


@app.command("list")
def list_(
    code: Code = None,
    participant: Whose = None,
    as_json: Json = False,
    originals: Annotated[
        bool, typer.Option("--originals", help="Print the refused input, to mend and `send`.")
    ] = False,
    with_resolved: WithResolved = False,
) -> None:
    """Print each unresolved letter's origin and reason."""
    from lowtide.admin.dead_letters import read_letters

    connections, index = _read_refusals()
    chosen = index.select(code, participant, with_resolved=with_resolved)
    for letter in read_letters(connections, chosen):
        if originals and sys.stdout.isatty():
            print(printable(letter.original_bytes.decode(errors="replace")))
        elif originals:
            sys.stdout.buffer.write(b" ".join(letter.original_bytes.splitlines()) + b"\n")
        elif as_json:
            print_json(letter)
        else:
            at = letter.origin
            where = f"{at.file}:{at.line}" if at.file else f"{at.topic}[{at.partition}]@{at.offset}"
            print(
                printable(f"{where}  {letter.participant or '-'}  {letter.code}: {letter.reason}")
            )


@app.command()
def summary(
    participant: Whose = None, as_json: Json = False, with_resolved: WithResolved = False
) -> None:
    """Count the unresolved letters by their code."""
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for letter in _read_refusals()[1].select(None, participant, with_resolved=with_resolved):
        counts[letter.code] += 1
        examples.setdefault(letter.code, letter.reason)
    if as_json:
        print_json(dict(counts.most_common()))
        return
    for code, count in counts.most_common():
        print(printable(f"{count:>9,}  {code:<19} such as: {examples[code]}"))
    print(f"{counted(counts.total(), 'dead letter')} in all.")


@app.command()
def resend(
    code: Code = None, participant: Whose = None, with_resolved: WithResolved = False
) -> None:
    """Send again and resolve every letter that is now a valid event. A repeat is harmless."""
    from lowtide.admin import dead_letters, sending

    connections, index = _read_refusals()
    chosen = index.select(code, participant, with_resolved=with_resolved)
    sent = sending.resend(connections, chosen, with_wrong_topic=code == "wrong_topic")
    dead_letters.resolve(connections.open_store(), index, set(sent), "by a resend")
    print(f"Sent {counted(len(sent), 'letter')} again.")
    if left := len(chosen) - len(sent):
        print(
            f"Left {left:,}: mend those from `list --originals` and `send` them, or send their "
            "file again, and then `resolve` them. Letters on the wrong topic go only with --code "
            "wrong_topic. Data outside an enrolment comes back when the enrolment is widened."
        )


@app.command()
def resolve(
    code: Code = None,
    participant: Whose = None,
    source: Annotated[
        str | None, typer.Option(help="Only letters of this source, as `status` names it.")
    ] = None,
) -> None:
    """Mark letters as dealt with. They stay in Kafka, and later refusals count again."""
    from lowtide.admin import dead_letters

    connections, index = _read_refusals()
    ids = {each.id for each in index.select(code, participant, source)}
    dead_letters.resolve(connections.open_store(), index, ids, "by hand")
    print(f"Resolved {counted(len(ids), 'letter')}.")


def _read_refusals() -> tuple[Connections, RefusalIndex]:
    from lowtide.config import Connections
    from lowtide.kafka.admin import Cluster
    from lowtide.status.refusals import RefusalIndex

    connections = Connections()
    with Cluster(connections) as cluster:
        return connections, RefusalIndex(connections).update(cluster, connections.open_store())
