"""An example plug-in. It reads each sub-cluster's price from a label, and picks the cheapest."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from policies.model import Job, MemberView


@dataclass(frozen=True)
class Cheapest:
    price_label: str = "price"
    highest_price: float = 100

    def scores(self, job: Job, members: Sequence[MemberView], random: Random) -> dict[str, float]:
        prices = {member.id: float(member.labels[self.price_label]) for member in members}
        return {member_id: -price for member_id, price in prices.items() if price <= self.highest_price}
