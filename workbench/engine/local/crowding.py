"""The capacity that lossy links have left, mended as transfers come and go. `problem.usable` has the rule."""

from workbench.engine import problem
from workbench.engine.local.compiling import inlined, stage
from workbench.engine.local.network import Crowding, Network
from workbench.engine.local.rates import check, sweep
from workbench.engine.problem import LOSSY, PACING

usable = inlined(problem.usable)


@stage
def list_pacing_links(net: Network, crowding: Crowding, first: int, end: int) -> None:
    """Note that the pacing links among these entries gain or lose a member."""
    status = net.status[0]
    for at in range(first, end):
        crowd = crowding.links[net.entries[at].number]
        if crowd.role == PACING and not crowd.is_listed:
            crowd.is_listed, crowding.pacing[status.pacing] = True, net.entries[at].number
            status.pacing += 1


@stage
def note_move(net: Network, crowding: Crowding, number: int) -> None:
    """A transfer has joined or left."""
    transfer = net.transfers[number]
    list_pacing_links(net, crowding, transfer.first, transfer.end)
    _set_offer(net, crowding, number, _offer(net, crowding, number) if transfer.is_running else 0.0)


@stage
def renew_offers(net: Network, crowding: Crowding) -> None:
    """Share the listed pacing links anew."""
    status = net.status[0]
    status.renewals += 1
    for number in crowding.pacing[: status.pacing]:
        link = net.links[number]
        crowding.links[number].is_listed = False
        sweep(net, link)
        status.work += link.count
        for member in net.members[link.first : link.first + link.count]:
            if is_first_visit(net, crowding, member.number):
                offer = _offer(net, crowding, member.number)
                if offer != crowding.offer[member.number]:
                    _set_offer(net, crowding, member.number, offer)
    status.pacing = 0


@inlined
def is_first_visit(net: Network, crowding: Crowding, number: int) -> bool:
    """In this renewal. A ring is on hundreds of pacing links, and one look at it is enough."""
    is_first = crowding.renewal[number] != net.status[0].renewals
    crowding.renewal[number] = net.status[0].renewals
    return is_first


@inlined
def _offer(net: Network, crowding: Crowding, number: int) -> float:
    offer, transfer = crowding.offer_cap[number], net.transfers[number]
    for entry in net.entries[transfer.first : transfer.end]:
        if crowding.links[entry.number].role == PACING:
            sweep(net, net.links[entry.number])
            offer = min(offer, net.links[entry.number].capacity / net.links[entry.number].weight)
    return offer


@inlined
def _set_offer(net: Network, crowding: Crowding, number: int, offer: float) -> None:
    change, transfer = offer - crowding.offer[number], net.transfers[number]
    crowding.offer[number] = offer
    for entry in net.entries[transfer.first : transfer.end]:
        crowd, link = crowding.links[entry.number], net.links[entry.number]
        if crowd.role == LOSSY:
            crowd.offered += entry.weight * change
            crowd.lost += entry.weight * change * crowding.loss[number]
            if not link.running:
                crowd.offered = crowd.lost = 0.0
            link.capacity = usable(crowd.capacity, crowd.offered, crowd.lost)
            check(net, entry.number)
