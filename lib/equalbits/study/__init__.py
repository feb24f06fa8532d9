"""What a study is, reading its file, and finding a user's classes."""

from equalbits.study.settings import Study

__all__ = ["Study"]
