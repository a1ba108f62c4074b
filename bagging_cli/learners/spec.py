"""The parsed form of the `learner` and `params` options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bagging_cli.errors import OptionError, OptionValueError, quote_text

MIX_SYNTAX = "a mix that names each learner once, with weights above 0, as in boost=0.7,forest=0.3"


@dataclass(frozen=True)
class LearnerSpec:
    """One learner with its parameters, or a mix of `components` whose `weights` sum to 1.

    In a mix, each name in `params` has its component's name as a prefix, as in boost.num_leaves.
    """

    name: str = "tree"
    params: dict[str, Any] = field(default_factory=dict)
    components: Sequence[LearnerSpec] = ()
    weights: Sequence[float] = ()
    has_explicit_weights: bool = False

    @classmethod
    def from_text(cls, spec_text: str, params: dict[str, Any]) -> LearnerSpec:
        """Parse `spec_text`, which is a learner name or a mix such as boost=0.7,forest=0.3."""
        if "," not in spec_text:
            return cls(spec_text, params)
        weights = _parse_weights(spec_text)
        components = {name: cls(name) for name in weights}
        for key, value in params.items():
            prefix, _, param_name = key.rpartition(".")
            if prefix not in components:
                requirement = "in a mix, a parameter must start with one of its learners"
                example = f"{next(iter(weights))}.{param_name}"
                raise OptionError(f"{requirement}, as in {example}, got {quote_text(key)}.")
            components[prefix].params[param_name] = value
        return cls(spec_text, params, [*components.values()], [*weights.values()], "=" in spec_text)

    @classmethod
    def from_components(cls, specs: Sequence[LearnerSpec], weights: Sequence[float]) -> LearnerSpec:
        """Return the spec of a mix of `specs`, or the only element of `specs`.

        `weights` are formatted into the name of the mix and parsed again, so that they equal the
        weights of a loaded bundle.
        """
        if len(specs) == 1:
            return specs[0]
        weighted_specs = zip(specs, weights, strict=True)
        mix_text = ",".join(f"{spec.name}={weight:g}" for spec, weight in weighted_specs)
        params = {f"{spec.name}.{key}": spec.params[key] for spec in specs for key in spec.params}
        return cls.from_text(mix_text, dict(sorted(params.items())))

    def replace_params(self, params: dict[str, Any]) -> LearnerSpec:
        """Return a spec with the same `name` and with `params` sorted by key."""
        return LearnerSpec(self.name, dict(sorted(params.items())))


def _parse_weights(mix_text: str) -> dict[str, float]:
    """Return the normalized weight of each learner in `mix_text`."""
    terms = [term.partition("=") for term in mix_text.split(",")]
    try:
        weights = {name.strip(): float(weight) if sign else 1 for name, sign, weight in terms}
    except ValueError:
        weights = {}
    has_valid_names = len(weights) == len(terms) and "" not in weights
    if not (has_valid_names and all(1e-9 < weight < 1e9 for weight in weights.values())):
        raise OptionValueError("learner", mix_text, MIX_SYNTAX)
    return {name: weight / math.fsum(weights.values()) for name, weight in weights.items()}
