"""Features of free text: a linear score of its tokens, and its length."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from arrowgbm._kernels.text.text_reader import TextLengthReader, TextScoreReader, TokenScorer
from arrowgbm.features.transform import FeatureTransform, validate_array
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class TokenWeights:
    """The weights of one text input's tokens, which the scores of all outputs share."""

    source: int
    hashes: np.ndarray  # uint64, ascending, so that the order reveals nothing of the texts
    weights: np.ndarray  # float32, (n_tokens, n_outputs)

    @cached_property
    def scorer(self) -> TokenScorer:
        return TokenScorer(self.hashes, self.weights)

    def validate(self) -> None:
        validate_array(self.hashes, "hashes", np.uint64)
        validate_array(self.weights, "weights", np.float32, ndim=2)
        require(0 < len(self.hashes) == len(self.weights), "the token weights do not match their hashes")
        require((self.hashes[:-1] < self.hashes[1:]).all(), "the token hashes do not ascend")


@dataclass(frozen=True, eq=False)
class TextScoreTransform(FeatureTransform):
    """The sum of the linear scores of one or more text inputs. It is missing if all of them are null."""

    kind = "text_score"

    parts: tuple[TokenWeights, ...]
    output: int = 0  # the column of the weights

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(part.source for part in self.parts)

    def create_reader(self) -> TextScoreReader:
        scorers = tuple(part.scorer for part in self.parts)
        return TextScoreReader(np.array(self.sources, np.intp), scorers, self.output)

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        require(
            self.sources[:1] == (self.source,), f"the first token weights are not of source={self.source}"
        )
        self.validate_source_kinds(schema, is_categorical=True)
        for part in self.parts:
            part.validate()
            require(0 <= self.output < part.weights.shape[1], f"output={self.output} has no token weights")


@dataclass(frozen=True)
class TextLengthTransform(FeatureTransform):
    """The number of words, or of characters in words."""

    kind = "text_length"

    unit: Literal["characters", "words"] = "characters"

    def create_reader(self) -> TextLengthReader:
        return TextLengthReader(self.source, self.unit == "words")

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=True)
