"""From a click on an RGB-D image to a few poses of a model."""

from bopkit.registration.search.proposals import Proposal, propose

__all__ = ["Proposal", "propose"]
