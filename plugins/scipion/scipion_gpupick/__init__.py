"""gpupick in Scipion. It runs as an executable, since Scipion pins an older NumPy."""

from __future__ import annotations

import shutil

import pwem

__version__ = "0.2.0"
EXECUTABLE = "GPUPICK_EXECUTABLE"


class Plugin(pwem.Plugin):
    @classmethod
    def _defineVariables(cls) -> None:
        cls._defineVar(EXECUTABLE, "gpupick", description="The path of gpupick's executable")

    @classmethod
    def validateInstallation(cls) -> list[str]:
        if shutil.which(name := cls.getVar(EXECUTABLE)):
            return []
        return [f"{name} was not found. Install gpupick, and set {EXECUTABLE} in scipion.conf."]
