"""The model-written terms and sentence patterns of the synthetic sample.

A slot is a list of rows, and a row is a tuple of (English, Chinese) phrases that belong together,
such as a quantity and a value in its unit. A pattern numbers the phrases of its slots from 0.
"""

Row = tuple[tuple[str, str], ...]
Slot = list[Row]


def _terms(text: str) -> Slot:
    pairs = (term.split("=") for term in text.split(", "))
    return [((english, chinese),) for english, chinese in pairs]


def _values(unit: str, *numbers: int) -> Slot:
    return [((f"{number} {unit}",) * 2,) for number in numbers]


def _linked(first: Slot, second: Slot) -> Slot:
    return [left + right for left in first for right in second]


def _with_roles(slot: Slot) -> Slot:
    roles = _terms("main=主, backup=备用, auxiliary=辅助")
    return slot + [((f"{a[0]} {b[0]}", a[1] + b[1]),) for a, b in _linked(roles, slot)]


AC_SOURCES = _terms("generator=发电机, inverter=逆变器, frequency converter=变频器")
CONVERTERS = _terms("rectifier=整流器, charger=充电器, voltage regulator=稳压器")
FEEDERS = AC_SOURCES + _terms("transformer=变压器")
SUPPLY = _terms("power supply=电源")
SOURCES = FEEDERS + CONVERTERS + SUPPLY
DRIVES = _terms("motor=电动机, compressor=压缩机, water pump=水泵, fan=风机")
LOADS = DRIVES + _terms("heater=加热器")
EQUIPMENT = SOURCES + LOADS
UNITS = _with_roles(EQUIPMENT)
PARTS = _terms(
    "resistor=电阻器, capacitor=电容器, inductor=电感器, diode=二极管, transistor=晶体管, "
    "thyristor=晶闸管, optocoupler=光耦合器, varistor=压敏电阻, thermistor=热敏电阻"
)
BOARDS = _terms("control board=控制板, driver board=驱动板, power board=电源板")
WIRING = _terms("cable=电缆, connector=连接器, terminal=端子, ground wire=接地线")
PLACES = _terms("substation=变电站, workshop=车间, laboratory=实验室, power plant=发电厂")
PEOPLE = _terms("engineer=工程师, electrician=电工, technician=技术员, operator=操作员")
FAULTS = _terms("short circuit=短路, overload=过载, ground fault=接地故障")
DAMAGE = _terms("damaged=损坏, faulty=有故障")
PERIODS = _terms("day=天, week=周, month=月, year=年")
UPKEEP = _terms("repairing=维修, cleaning=清洁, installing=安装, moving=搬动")
WORK = UPKEEP + _terms("replacing=更换, removing=拆卸")

FUSE, BREAKER = _terms("fuse=熔断器"), _terms("circuit breaker=断路器")
RELAY, CONTACTOR = _terms("relay=继电器"), _terms("contactor=接触器")
SWITCHES = BREAKER + CONTACTOR + _terms("switch=开关")
PROTECTION = (
    _linked(FUSE, _terms("blows=熔断"))
    + _linked(BREAKER, _terms("trips=跳闸"))
    + _linked(RELAY, _terms("trips=动作"))
    + _linked(CONTACTOR, _terms("opens=断开"))
)

VOLTAGE, VOLTS = _terms("voltage=电压"), _values("V", 24, 48, 110, 220)
CURRENT, AMPS = _terms("current=电流"), _values("A", 2, 5, 10, 16)
POWER, KILOWATTS = _terms("power=功率"), _values("kW", 2, 5, 10)
CELSIUS, HERTZ = _values("°C", 60, 80, 110), _values("Hz", 50, 60, 400)
READINGS = _linked(VOLTAGE, VOLTS) + _linked(CURRENT, AMPS)
METERS = (
    _linked(_terms("voltmeter=电压表, multimeter=万用表, oscilloscope=示波器"), VOLTAGE)
    + _linked(_terms("ammeter=电流表, clamp meter=钳形表"), CURRENT)
    + _linked(_terms("wattmeter=功率表"), POWER)
)
SIZED_PARTS = (
    _linked(_values("kΩ", 2, 10, 47, 220), _terms("resistor=电阻器"))
    + _linked(_values("nF", 10, 47, 220), _terms("capacitor=电容器"))
    + _linked(_values("mH", 2, 10, 47), _terms("inductor=电感器"))
)

# "a" becomes "an", the first letter a capital, and Chinese gets its spaces, after filling in.
PATTERNS: list[tuple[str, str, list[Slot]]] = [
    ("the rated {1} of the {0} is {2}.", "{0}的额定{1}为{2}。", [UNITS, READINGS]),
    (
        "the {0} {1} when a {2} occurs in the {3}.",
        "{3}发生{2}时，{0}会{1}。",
        [PROTECTION, FAULTS, UNITS],
    ),
    (
        "the {0} {1} if the {2} current exceeds {3}.",
        "如果{2}的电流超过{3}，{0}就会{1}。",
        [PROTECTION, EQUIPMENT, AMPS],
    ),
    (
        "use a {0} to measure the output {1} of the {2}.",
        "用{0}测量{2}的输出{1}。",
        [METERS, _with_roles(SOURCES)],
    ),
    (
        "switch off the {1} before {0} the {2}.",
        "{0}{2}之前，请先关闭{1}。",
        [
            WORK,
            _with_roles(AC_SOURCES + SUPPLY),
            LOADS,
        ],
    ),
    (
        "the {0} checks the {1}s of the {2} every {3}.",
        "{0}每{3}检查{2}的{1}。",
        [PEOPLE, WIRING, EQUIPMENT, PERIODS],
    ),
    (
        "replace the {0} on the {1} if it is {2}.",
        "如果{1}上的{0}{2}，请将其更换。",
        [PARTS, _with_roles(BOARDS), DAMAGE],
    ),
    (
        "the temperature of the {0} must not exceed {1}.",
        "{0}的温度不得超过{1}。",
        [UNITS + PARTS + WIRING, CELSIUS],
    ),
    (
        "the {0} supplies power to the {1} in the {2}.",
        "{0}为{2}内的{1}供电。",
        [_with_roles(FEEDERS), LOADS, PLACES],
    ),
    (
        "connect a {0} {1} in {2} with the {3}.",
        "将一个{0}的{1}与{3}{2}。",
        [SIZED_PARTS, _terms("series=串联, parallel=并联"), PARTS + _terms("coil=线圈")],
    ),
    (
        "the {0} installed a new {1} in the {2}.",
        "{0}在{2}安装了一台新的{1}。",
        [PEOPLE, EQUIPMENT, PLACES],
    ),
    (
        "is the {0} in the {1} properly grounded?",
        "{1}内的{0}是否已正确接地？",
        [UNITS, PLACES],
    ),
    (
        "a {0} {1} protects the {2} against short circuits.",
        "{0}的{1}为{2}提供短路保护。",
        [AMPS, FUSE + BREAKER, UNITS],
    ),
    (
        "do not touch the {0} while the {1} is running.",
        "{1}运行时，请勿触摸{0}。",
        [WIRING + BOARDS, _with_roles(DRIVES + AC_SOURCES + CONVERTERS)],
    ),
    (
        "set the output of the {0} to {1} and {2}.",
        "将{0}的输出设置为{1}、{2}。",
        [_with_roles(AC_SOURCES + SUPPLY), VOLTS, HERTZ],
    ),
    (
        "the {0} in the {1} stopped because of a {2}.",
        "{1}内的{0}因{2}而停机。",
        [_with_roles(DRIVES + AC_SOURCES), PLACES, FAULTS],
    ),
    (
        "make sure that the {0}s of the {1} are not loose.",
        "请确保{1}的{0}没有松动。",
        [WIRING, UNITS],
    ),
    (
        "the {0} in the {1} draws {2} at full load.",
        "{1}内的{0}满载时的功率为{2}。",
        [_with_roles(LOADS), PLACES, KILOWATTS],
    ),
    (
        "close the {0}, and then start the {1}.",
        "先闭合{0}，再启动{1}。",
        [_with_roles(SWITCHES), _with_roles(DRIVES)],
    ),
    (
        "the {0} of the {1} has a {2} {3}.",
        "{1}的{0}上有一个{2}的{3}。",
        [BOARDS, AC_SOURCES + CONVERTERS + DRIVES, SIZED_PARTS],
    ),
    (
        "notify the {0} if the {1} overheats.",
        "如果{1}过热，请通知{0}。",
        [PEOPLE, UNITS],
    ),
    (
        "the input {1} of the {0} dropped to {2}.",
        "{0}的输入{1}降到了{2}。",
        [_with_roles(CONVERTERS + LOADS), READINGS],
    ),
    (
        "the {0} is connected to the {1} through a {2}.",
        "{0}通过{2}与{1}相连。",
        [_with_roles(LOADS), FEEDERS, SWITCHES + FUSE],
    ),
    (
        "the {0} found a burnt {1} on the {2}.",
        "{0}在{2}上发现了一个烧毁的{1}。",
        [PEOPLE, PARTS, _with_roles(BOARDS)],
    ),
    (
        "after {0} the {1}, measure its insulation resistance.",
        "{0}{1}之后，请测量其绝缘电阻。",
        [UPKEEP, UNITS],
    ),
]
