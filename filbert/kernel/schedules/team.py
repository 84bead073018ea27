"""How CPU threads share the blocks of a chain's task.

The thread that runs a chain leads a team. Each other member watches a mailbox. The leader posts a slice of the
blocks to each, runs its own, and then takes back any that is still waiting. So a member that the system has
not scheduled delays nobody.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from filbert.kernel import ir
from filbert.kernel.builder import current
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Op, Type
from filbert.kernel.language import chain_index, unrolled
from filbert.kernel.values import Array, Scalar, as_index

MAILBOXES, SIZE = "team mailboxes", "team size"
MAILBOX_LENGTH = 32  # two cache lines, which processors fetch together
STATE, TASK, CHAIN = range(3)
IDLE, POSTED, TAKEN, DISMISSED = range(4)


@dataclass(frozen=True)
class Job:
    """A program that runs one block, and the number of blocks."""

    program: ir.Program
    blocks: ir.Value


def _size() -> Any:
    return Scalar(current().argument(SIZE, Type.I32))


def _mailbox(member: int) -> Array[int]:
    builder = current()
    leader: Any = Scalar(builder.apply(Op.WORKGROUP, type=Type.I32))
    return Array(builder.array(MAILBOXES, Type.I32, ir.Space.COMMON)).row(leader * _size() + member, MAILBOX_LENGTH)


def _exchange(mailbox: Array[int], expected: int, new: int) -> Any:
    return Scalar(current().emit(ir.Exchange(Type.I32, mailbox.view, *map(as_index, (STATE, expected, new)))))


@kernel
def _run_slice(job: Job, chain: int, member: int) -> None:
    blocks: Any = Scalar(job.blocks)
    for block in range(blocks * member // _size(), blocks * (member + 1) // _size()):
        current().emit(ir.Call(job.program, as_index(chain), as_index(block)))


@kernel
def lead(number: int, job: Job) -> None:
    for member in range(1, _size()):
        _mailbox(member)[TASK], _mailbox(member)[CHAIN] = number, chain_index()
        _exchange(_mailbox(member), IDLE, POSTED)
    # The leader's own mailbox is never posted to.
    for member in range(_size()):
        if _exchange(_mailbox(member), POSTED, IDLE) == POSTED or member == 0:
            _run_slice(job, chain_index(), member)
    for member in range(1, _size()):
        while _exchange(_mailbox(member), DISMISSED, DISMISSED) != IDLE:  # which only reads
            pass


@kernel
def assist(jobs: Sequence[Job]) -> None:
    """Serve as the member whose number is given as the chain, until the host dismisses the team."""
    mailbox, state = _mailbox(chain_index()), IDLE
    while state != DISMISSED:
        state = _exchange(mailbox, POSTED, TAKEN)
        if state == POSTED:
            for number in unrolled(len(jobs)):
                if mailbox[TASK] == number:
                    _run_slice(jobs[number], mailbox[CHAIN], chain_index())
            _exchange(mailbox, TAKEN, IDLE)
