"""What a method is, and what it gives back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from msda_jax.core.errors import InputError
from msda_jax.core.problem import CLASSIFICATION, Problem, Source
from msda_jax.core.setting import Setting
from msda_jax.core.settings import SETTINGS
from msda_jax.engine.compilation import Warmup, compilation_cache, meanwhile
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.outcome import Outcome


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to adapt. It declares what it needs, so that no caller tests its name.

    Attributes:
        name: Names it in results and tables.
        run: `(problems, workspace) -> outcomes`, one for each. A sweep passes all its problems at
            once, so that their lanes can run together.
        needs_rows: Whether it refuses bundles.
        needs_one_space: Whether it refuses sources that each have their own view of the target.
        uses: Which of the problem's "validation", "encoder", "discrepancy" and "candidates" it
            reads. Giving it another is an error, where it would otherwise be ignored.
        tasks: Which of "classification" and "regression" it does.
        settings: Its own keys. It finds them in `problem.config[name]`, and users set them as
            `NAME.KEY`.
        ignores: The config's sections that it never reads. A sweep runs it once for all of those.
        ahead: `(problem, workspace) -> functions` that compile its programs. Each runs in a thread,
            beside `run` and whatever comes before it in `auto`.
    """

    name: str
    run: Callable[[Sequence[Problem], Workspace], Sequence[Outcome]]
    needs_rows: bool = False
    needs_one_space: bool = False
    uses: tuple[str, ...] = ()
    tasks: tuple[str, ...] = (CLASSIFICATION,)
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict, compare=False)
    ignores: tuple[str, ...] = ()
    ahead: Callable[[Problem, Workspace], Sequence[Warmup]] | None = None

    def __post_init__(self) -> None:
        if self.settings and any(key.partition(".")[0] == self.name for key in SETTINGS):
            raise InputError(
                f"{self.name!r} is a section of the config. Give the method another name."
            )

    def check_uses(self, **given: object) -> None:
        for part, value in given.items():
            if value is not None and part not in self.uses:
                raise InputError(f"{self.name} does not use {part}. Leave it out, or use auto.")

    def refusal(self, problem: Problem) -> str | None:
        """Says why this method cannot take a problem, if it cannot."""
        bundles = [source.name for source in problem.sources if not isinstance(source, Source)]
        if problem.task not in self.tasks:
            return f"{self.name} does not do {problem.task}. Use auto."
        if self.needs_rows and bundles:
            return f"{bundles[0]}: {self.name} needs source rows, and a bundle has none."
        if self.needs_one_space and problem.target.views:
            return f"{self.name} needs one feature space, but the sources have their own views."
        return None

    def __call__(self, problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
        """Runs the method, and checks what goes in and what comes out."""
        for reason in filter(None, map(self.refusal, problems)):
            raise InputError(reason)
        tasks = self.ahead(problems[0], workspace) if self.ahead and problems else ()
        with compilation_cache(), meanwhile(tasks):
            outcomes = list(self.run(problems, workspace))
        if len(outcomes) != len(problems) or not all(isinstance(o, Outcome) for o in outcomes):
            raise InputError(f"{self.name} must return one Outcome for each problem.")
        return outcomes
