"""Formats that operators have and that are not read. They are known so that a message can name them."""

from workbench.formats.format import COUNTERS, FABRIC, Format

_CABLING = "Give ibdiagnet2.net_dump or ibdiagnet2.lst from the same run, or the output of ibnetdiscover."
_COUNTERS = "Give the output of ibqueryerrors, or of perfquery -x."

FORMATS = (
    Format(
        "the output of ibcheckerrors, ibchecknet or another ibcheck script",
        COUNTERS,
        r"^#warn: (?:counter|Physical|Logical)|^(?:Error|Port|Node) check (?:on )?lid \d|^# Checking (?:Switch|Ca):"
        r"|^##\s+\d+ ports checked, \d+ (?:bad ports|ports with)",
        advice=_COUNTERS,
        is_decisive=True,  # Its summary is that of ibqueryerrors, and would pass for a clean fabric.
    ),
    Format("ibdiagnet2's db_csv", FABRIC, r"^(?:START|END)_(?:NODES|LINKS|PORTS|PM_INFO)\b", None, advice=_CABLING),
    Format("ibdiagnet2's pm file", COUNTERS, r"^Port=\d+ Lid=0x[0-9a-f]+ GUID=0x", None, advice=_COUNTERS),
    Format("ibdiagnet2's nodes_info", FABRIC, r"^Node Name=\S|^HWInfo_DeviceID=", None, advice=_CABLING),
    Format("ibdiagnet2's log", FABRIC, r"^-I- (?:Discovering|Fabric Discover|Stages Status)", None, advice=_CABLING),
    Format(
        "the output of ibstat",
        FABRIC,
        r"^CA '\w+'\s+CA type:",
        None,
        advice="It shows one host's ports and no cables. Give the output of ibnetdiscover.",
    ),
)
