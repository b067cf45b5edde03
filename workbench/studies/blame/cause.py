"""A suspect in a diagnosis."""

from dataclasses import dataclass, field

from workbench.studies.blame.model import Effect

CONFIDENCES = ("possible", "likely", "strong")


@dataclass
class Cause:
    """It starts as strong, and each gap in the evidence lowers that. Only an `alibi` rules it out.

    Attributes:
        effect: What was measured, for the model. A cause without one is not simulated.
        devices: The hosts and switches that it concerns.
        alibi: The data that shows it not to be to blame.
        blind_spot: Why the model may miss its cost, so that a small one does not clear it.
        doubt, needs: Why it is not strong, and the key of the missing evidence that would settle that.
        loss: Its part of the extra time, over the time before.
    """

    kind: str
    subject: str
    evidence: list[str]
    action: str = ""
    effect: Effect | None = None
    links: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    alibi: str | None = None
    blind_spot: str | None = None
    confidence: str = "strong"
    doubt: str | None = None
    needs: str | None = None
    alone_slowdown: float | None = None
    loss: float | None = None

    def at_most(self, confidence: str, doubt: str, needs: str | None = None) -> "Cause":
        if CONFIDENCES.index(confidence) < CONFIDENCES.index(self.confidence):
            self.confidence = confidence
            self.doubt = doubt
            self.needs = needs
        return self
