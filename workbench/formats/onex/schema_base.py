"""What the sections of an ONEx config share: value types, and the `choice` among sibling keys."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, field_validator, model_validator
from pydantic_core import PydanticKnownError

from workbench.errors import WorkbenchError, choose, some
from workbench.formats.validation import Integer, StrictModel, checked
from workbench.units import parse_ratio


def _spelt(word: str, words: tuple[str, ...]) -> str:
    try:
        return choose(word, words, "word")
    except WorkbenchError:
        raise PydanticKnownError("literal_error", {"expected": ", ".join(words)}) from None


def one_of(*words: str) -> AfterValidator:
    """Accepts these words in any letter case."""
    return AfterValidator(lambda word: _spelt(word, words))


def _ratio(written: Any) -> float:
    if isinstance(written, int) and written > 60:
        meant = f"{written // 60}:{written % 60}"
        raise ValueError(f"{written} is what PyYAML makes of an unquoted {meant}. Write the ratio in quotes")
    return parse_ratio(written)


# The generations write some keys as a list and as one value. Picking by shape keeps each fault to one message.
BY_SHAPE = Discriminator(lambda value: "many" if isinstance(value, list) else "one")
ONE, MANY = Tag("one"), Tag("many")

Count = Annotated[Integer, Field(ge=0, lt=2**63)]
Positive = Annotated[Integer, Field(ge=1, lt=2**63)]
Port = Annotated[Integer, Field(ge=0, le=65535)]
Dscp = Annotated[Integer, Field(ge=0, le=63)]
Mtu = Annotated[Integer, Field(ge=68, le=65535)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[Annotated[Name, ONE] | Annotated[list[Name], MANY], BY_SHAPE]
Ratio = Annotated[float, checked(_ratio, keep=False), Field(ge=1e-9, le=1e9)]


def refuse_both(**spellings: object) -> None:
    """Refuse a setting that is given under the keys of both generations."""
    if all(value is not None for value in spellings.values()):
        raise ValueError(f"has both {' and '.join(spellings)}, which mean the same. Keep one")


class Section(StrictModel):
    """A mapping of a config. `unmodelled` names the keys that are accepted but change nothing in a flow model."""

    unmodelled: ClassVar[tuple[str, ...]] = ()


class Annotatable(Section):
    annotations: str | None = None


class Choice(Section):
    """A mapping whose `choice` names the one of its `branches` that counts. A lone branch needs no `choice`."""

    branches: ClassVar[tuple[str, ...]]
    default_branch: ClassVar[str | None] = None
    needs_branch: ClassVar[bool] = False

    choice: str | None = None

    @property
    def given_branches(self) -> list[str]:
        return [branch for branch in self.branches if getattr(self, branch) is not None]

    @property
    def chosen(self) -> Any:
        """The value of the branch that counts, or None if it is not written out."""
        return getattr(self, self.choice) if self.choice else None

    @field_validator("choice")
    @classmethod
    def _names_a_branch(cls, choice: str | None) -> str | None:
        return None if choice is None else _spelt(choice, cls.branches)

    @model_validator(mode="after")
    def _settle_choice(self) -> Self:
        given = self.given_branches
        if self.choice is not None:
            if given and self.choice not in given:
                raise ValueError(f"the choice is {self.choice!r}, but only {some(given)} is given. Make them agree")
        elif len(given) > 1 and self.default_branch not in given:
            raise ValueError(f"has {some(given)} but no choice. Keep one, or name it in 'choice'")
        else:
            self.choice = given[0] if len(given) == 1 else self.default_branch
        if self.needs_branch and not given:
            raise ValueError(
                f"is incomplete. Add {repr(self.choice) if self.choice else 'one of ' + some(self.branches, 9)}"
            )
        return self
