"""The parts of a run that its scopes are given."""

from collections.abc import Callable
from typing import NamedTuple

from actorgraph._actors.blocking import ThreadLimits
from actorgraph._actors.feed import Feed
from actorgraph._actors.inbox import InboxReader
from actorgraph._actors.mailbox import Mailbox
from actorgraph._actors.messages import Message
from actorgraph._actors.program import Program
from actorgraph._actors.settings import Settings
from actorgraph._core.core import StateReader
from actorgraph._core.entries import Address
from actorgraph._core.ledger import LedgerView


class Services(NamedTuple):
    """What all the scopes of one run share. `mailbox` and `core` are the keeper's."""

    mailbox: Mailbox[Message]
    core: StateReader
    feed: Feed
    settings: Settings
    thread_limits: ThreadLimits
    inbox: InboxReader | None
    finished_run: Callable[[Address, str, Program], LedgerView | None]
