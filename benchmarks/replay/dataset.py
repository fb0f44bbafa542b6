"""One CSV file of measurements, and how its rows are predicted and scored."""

import csv
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, str]


@dataclass(frozen=True)
class Dataset:
    stem: str
    inputs: tuple[str, ...]  # the columns that describe a run: all that a predictor sees
    measured: str  # the column to predict
    predictor: Callable[[Row], float]
    is_fitted: bool = True  # whether any constant is fitted to any of its rows
    stand_in: Callable[[Row], str | None] | None = None
    """Only a file that is timed with tkc's own plans has this: why tkc cannot express a row, if it cannot."""

    def path(self, directory: Path) -> Path:
        return directory / f"{self.stem}.csv"

    def load(self, directory: Path) -> list[Row]:
        with self.path(directory).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def set_up(self, row: Row) -> Row:
        """The row without its measurements."""
        return {column: row[column] for column in self.inputs}

    def predict(self, row: Row) -> float:
        return self.predictor(self.set_up(row))

    def is_held_out(self, row: Row) -> bool:
        """Half of the rows, by a hash of their set-up, are never used to fit a constant."""
        return not self.is_fitted or zlib.crc32(",".join(self.set_up(row).values()).encode()) % 1000 >= 500
