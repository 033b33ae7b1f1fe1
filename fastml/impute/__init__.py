"""Fill in missing values."""

from fastml.impute._simple import SimpleImputer

__all__ = ["SimpleImputer"]
