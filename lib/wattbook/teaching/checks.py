"""Checking an answer. The student's check and the grader run the same cell, and the grader its hidden part too."""

import itertools
import sysconfig
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

from wattbook.errors import InputError
from wattbook.paths import PACKAGE

WRONG = "wrong"
NO_ANSWER = "no answer"
ERROR = "error"
FORGOT_RETURN = "Does each of your functions end with `return`?"
NOT_THE_STUDENTS = (str(PACKAGE), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
# The grader sets this secret, and students never have it.
course_key: ContextVar[str] = ContextVar("course_key", default="")
Mistake = tuple[ArrayLike, str]  # a wrong answer, and the advice for it


class NotYet(AssertionError):
    """An answer that does not pass. Its message is one hint, and `outcome` says what kind of failure it was."""

    def __init__(self, hint: str, outcome: str = WRONG) -> None:
        super().__init__(hint)
        self.outcome = outcome

    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows in place of a traceback, which would print the check and its expected values."""
        return [f"Not yet. {self}"]


@contextmanager
def checking() -> Iterator[None]:
    """Around a task's checks: print "Correct." if all pass, and turn any error in the answer into one hint."""
    try:
        yield
    except NotYet:
        raise
    except (Exception, SystemExit) as error:
        if "NotImplementedError" in repr(error):  # a policy's error comes wrapped by the simulator
            raise NotYet("This task, or one that it uses, has no answer yet.", NO_ANSWER) from None
        raise NotYet(_explained(error), ERROR) from None
    print("Correct.")


def _explained(error: BaseException) -> str:
    """An error in a sentence, with the student's own line that it came from."""
    if isinstance(error, InputError):
        return f"The simulator stopped: {error}"
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith(NOT_THE_STUDENTS)]
    check_cell = frames[0].filename
    own = [
        frame for frame in frames if frame.filename != check_cell and frame.filename.startswith(("/", "<"))
    ]
    place = f" in `{own[-1].line}`" if own and own[-1].line else ""
    if isinstance(error, NameError) and not own:
        return f"`{error.name}` is not defined. Run the lab's first cell, and the cell with your answer."
    advice = f" {FORGOT_RETURN}" if "NoneType" in str(error) else ""
    return f"Your code raised {type(error).__name__}{place}: {str(error)[:200].rstrip('.')}.{advice}"


def require(condition: object, hint: str) -> None:
    """Fail with the hint unless the condition is true.

    Parameters
    ----------
    condition
        What a right answer makes true.
    hint
        What the student is told otherwise.
    """
    if not condition:
        raise NotYet(hint)


def check(
    answer: object, expected: ArrayLike, hint: str, *mistakes: Mistake, tolerance: float = 1e-4
) -> None:
    """Pass if the numbers agree, and otherwise fail with the most specific advice that fits.

    Slips that any task invites, such as a wrong sign, are recognised, and so are two mistakes at once.

    Parameters
    ----------
    answer
        What the student's code gave.
    expected
        The right number or numbers.
    hint
        The advice for a wrong answer that is not recognised.
    mistakes
        Pairs of a known wrong answer and its advice.
    tolerance
        How far the answer may be off, as a share of what is expected.
    """
    if _agree(answer, expected, tolerance):
        return
    if answer is None or (isinstance(answer, list | tuple) and any(item is None for item in answer)):
        raise NotYet(f"You returned nothing. {FORGOT_RETURN}")
    if _agree(answer, expected, 0.01):
        hint = f"That is close. Do not round, and check the details. {hint}"
    known = _wrong_answers(np.asarray(expected, float), mistakes)
    advice = next((advice for wrong, advice in known if _agree(answer, wrong, tolerance)), hint)
    with np.printoptions(legacy="1.25"):  # 0.5 in place of np.float64(0.5)
        shown = " ".join(str(answer).split())[:80]
    raise NotYet(f"You got {shown}. {advice}")


def _wrong_answers(expected: np.ndarray, mistakes: tuple[Mistake, ...]) -> list[Mistake]:
    with np.errstate(all="ignore"):
        slips: list[Mistake] = [
            *mistakes,
            (1 / expected, "That is upside down."),
            (-expected, "The sign is the wrong way round."),
            (100 * expected, "Give a share, and not per cent."),
        ]
        pairs: list[Mistake] = []
        for (first, advice), (second, _) in itertools.combinations(slips, 2):
            both = f"{advice} There is a second slip as well."
            pairs.append((np.multiply(first, second) / expected, both))  # as if each were a factor
            pairs.append((np.add(first, second) - expected, both))  # as if each were a term
    return slips + pairs


def _agree(answer: object, expected: ArrayLike, tolerance: float) -> bool:
    try:
        numbers = np.asarray(answer)
        if numbers.dtype.kind in "US":  # NumPy would read text as a number
            return False
        is_close = np.isclose(numbers.astype(float), np.asarray(expected, float), rtol=tolerance, atol=0)
    except (TypeError, ValueError):
        return False
    return numbers.shape == np.shape(expected) and bool(is_close.all())


def unseen(term: object, count: int = 30) -> Iterator[np.random.Generator]:
    """For the hidden tests: random generators that depend on the term and on the course's secret key.

    Parameters
    ----------
    term
        The master's `TERM`.
    count
        How many generators to give, one for each case to test.
    """
    seed = zlib.crc32(f"{term} {course_key.get()}".encode())
    yield from np.random.default_rng(seed).spawn(count)


def check_unseen(answer: object, expected: ArrayLike, hint: str = "") -> None:
    """For the hidden tests: `check`, but showing no numbers, and only to 1 %, so that no rounding loses a mark.

    Parameters
    ----------
    answer, expected
        As for `check`.
    hint
        What to add to the message for a wrong answer.
    """
    failure = f"It passes the examples, but not other inputs of the same kind. {hint}"
    require(_agree(answer, expected, 0.01), failure.strip())
