"""Earlier spellings, until their users have gone."""

from mhdsl.machine.instructions import Function
from mhdsl.machine.instructions import reordered as reordered


def compiled(function: Function) -> Function:
    return function
