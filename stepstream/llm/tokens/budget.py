"""`Budget`: a limit on the tokens that the model calls within a block may spend."""

import threading
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self
from weakref import WeakSet

from stepstream.errors import StepstreamError
from stepstream.extend import load_plugins
from stepstream.llm.messages import Message, Usage
from stepstream.llm.tokens.counting import BudgetError, PromptSize, whole_number
from stepstream.llm.tokens.tokenizer import vocabularies

_entered: ContextVar[tuple["Budget", ...]] = ContextVar("stepstream_budgets", default=())
# One lock for all budgets, so that a call is admitted by every one of its budgets or by none.
# It is reentrant because the garbage collector may close a reply, and so its meter, at any time.
_lock = threading.RLock()


def active_budgets() -> tuple["Budget", ...]:
    """The budgets that a model call made here would count against, outermost first."""
    return tuple(dict.fromkeys(_entered.get()))


class Budget:
    """A limit on the tokens of the model calls within `with budget:`, in nodes and subgraphs too.

    A call is refused with `BudgetError` unless its prompt, and `reserve` tokens for its reply, fit
    in what is left. Calls under way hold that much, so parallel ones cannot count on the same
    tokens. Any number of tasks and threads may enter one budget at once.

    Args:
        tokens: The limit, on input and output together.
        reserve: The tokens to set aside for the reply of each call.

    Attributes:
        usage: The sum of what has been charged.

    Raises:
        StepstreamError: A number is negative or not whole, or the tokenizer is not installed.

    Example:
        ```python
        with Budget(50_000, reserve=1_000) as budget:
            await app.invoke({"messages": "Plan my trip."})
        print(budget.spent)
        ```
    """

    def __init__(self, tokens: int, *, reserve: int = 0) -> None:
        self.tokens = whole_number(tokens, "Budget's tokens")
        self.reserve = whole_number(reserve, "Budget's reserve")
        self.usage = Usage()
        self._calls: WeakSet[Meter] = WeakSet()  # a call that is dropped holds nothing
        vocabularies()  # a missing extra shows now, not when the budget runs low

    @property
    def spent(self) -> int:
        """The tokens that have been charged, input and output together."""
        return self.usage.total_tokens

    @property
    def remaining(self) -> int:
        """The tokens that are left. It is 0 if a long reply has gone past the limit."""
        return max(self.tokens - self.spent, 0)

    def __repr__(self) -> str:
        return f"<Budget: {self.spent:,} of {self.tokens:,} tokens spent>"

    def __enter__(self) -> Self:
        load_plugins()  # so that LangChain's models count outside a graph too
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        # Not `ContextVar.reset`, which raises if another task closes the generator that entered.
        entered = list(reversed(_entered.get()))
        if self in entered:
            entered.remove(self)
            _entered.set(tuple(reversed(entered)))

    def check(self, messages: Any, tools: Iterable[Any] = (), model: str | None = None) -> None:
        """Check that a call could be made now. No tokens are set aside for it.

        Args:
            messages: The call's messages, in any form that `chat` takes.
            tools: The tools that it would offer.
            model: The model's name, which picks the tokenizer.

        Raises:
            BudgetError: The call would be refused.
        """
        with _lock:
            self._admit(PromptSize(messages, tools, model))

    def charge(self, usage: Usage) -> None:
        """Count tokens as spent, even past the limit, since the provider has already billed them.

        Args:
            usage: The tokens of a call that stepstream did not make.

        Raises:
            StepstreamError: `usage` is not a `Usage`.
        """
        if not isinstance(usage, Usage):
            raise StepstreamError(
                f"Budget.charge takes a Usage, such as Usage(input_tokens=10), not {usage!r}."
            )
        with _lock:
            self.usage = Usage(
                self.usage.input_tokens + max(usage.input_tokens, 0),
                self.usage.output_tokens + max(usage.output_tokens, 0),
            )

    def _admit(self, prompt: PromptSize) -> None:
        others = [call.prompt for call in tuple(self._calls)]
        room = self.remaining - self.reserve * (len(others) + 1)
        if prompt.at_most + sum(other.at_most for other in others) <= room:
            return  # far from the limit, so nothing has to be tokenized
        if prompt.tokens + sum(other.tokens for other in others) <= room:
            return
        held = sum(other.tokens + self.reserve for other in others)
        raise BudgetError(
            f"A call to {prompt.model or 'a model'} needs about {prompt.tokens + self.reserve:,} "
            f"tokens, but its budget of {self.tokens:,} has {self.remaining:,} left"
            + (f", and calls under way hold {held:,}" if others else "")
            + ". Raise the budget, or shorten the conversation with fit()."
        )


class Meter:
    """One model call's claim on the active budgets. Making it raises `BudgetError` if one refuses.

    Use it as `with Meter(...) as meter:` around the call, and `charge` what the call gave.
    """

    def __init__(self, messages: Any, tools: Iterable[Any] = (), model: str | None = None) -> None:
        self._request = (messages, tools, model)
        self._budgets = active_budgets()
        if self._budgets:
            with _lock:
                for budget in self._budgets:
                    budget._admit(self.prompt)
                for budget in self._budgets:
                    budget._calls.add(self)

    @cached_property
    def prompt(self) -> PromptSize:
        return PromptSize(*self._request)

    def charge(self, reply: Message) -> None:
        """End the call, and charge `reply`, whole or cut short: its usage, or else an estimate."""
        if not self._budgets:
            return
        usage = reply.usage or Usage()
        usage = Usage(
            usage.input_tokens or self.prompt.tokens,
            usage.output_tokens or self.prompt.tokens_of_reply(reply),
        )
        with _lock:
            for budget in self._budgets:
                budget.charge(usage)
            self.release()

    def release(self) -> None:
        """End the call. If it was not charged, it cost nothing."""
        with _lock:
            for budget in self._budgets:
                budget._calls.discard(self)
            self._budgets = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
