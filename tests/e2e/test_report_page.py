"""`gpudoze report --html`, as Chromium shows it."""

import pytest
from browser import chromium
from fleet_log import HOUR, large_fleet, named, office_hours, save, series, two_days

# The class of the topmost shape at a point, given as shares of the chart's width and height; null for the bare ground.
DRAWN_AT = """(() => {
  const chart = document.querySelector(".whole svg"), box = chart.viewBox.baseVal;
  const point = new DOMPoint(%f * box.width, (1 - %f) * box.height);
  return [...chart.querySelectorAll("path:not(.tip)")].findLast(it => it.isPointInFill(point))?.classList[0] ?? null;
})()"""


@pytest.fixture
def browser(machine):
    """It ends before the machine, which would take its processes for strays."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(machine, browser):
    def show(log, *arguments, **view):
        report = machine.json("report", save(machine, log), "--html", "page.html", *arguments)
        url = (machine.folder / "page.html").as_uri()
        browser.open(url, **view)
        assert browser.requests() == [url]
        assert browser.complaints() == []
        return report

    return show


def heat(browser):
    rows = browser.each(".heat tr", "[...it.children].map(cell => cell.textContent)")[1:]
    return {row[0]: row[1:] for row in rows}


def test_it_says_what_the_report_says(show, browser):
    report = show(two_days(), "--rate", "$2")
    assert report["summary"]["headline"] == " ".join(browser.each("h1, .lead"))
    facts = dict(browser.each("#facts > div", "[it.children[0].textContent, it.children[1].textContent]"))
    wanted = {"Allocated": "100%", "Busy": "34%", "Memory held": "75%", "Unobserved": "6", "Cost": "$84.00"}
    assert wanted.items() <= facts.items()
    assert facts["Work done"] == facts["Service quality"] == "not in this data"
    assert report["findings"]
    for finding, shown in zip(report["findings"], browser.each("#findings article"), strict=True):
        for key in ("cause", "title", "evidence", "fix", "command"):
            assert finding[key].replace("`", "") in shown
    assert browser.each("#holders td")[:3] == ["ml/job", "42", "34%"]


def test_a_gap_is_drawn_as_neither_idle_nor_busy(show, browser):
    show(two_days())
    drawn = {hour: [browser.evaluate(DRAWN_AT % (hour / 48, up)) for up in (0.02, 0.95)] for hour in (3, 12, 27, 31)}
    assert drawn == {3: ["idle", "idle"], 12: ["busy", "idle"], 27: [None, None], 31: ["idle", "idle"]}
    day = ["0"] * 9 + ["90"] * 8 + ["0"] * 7
    assert heat(browser) == {"Mon 2 Mar": day, "Tue 3 Mar": [""] * 6 + day[6:]}
    assert len(browser.each(".heat td.unseen")) == 6
    assert "UTC" in browser.each("#heat-map h2")[0]


def test_the_heat_map_follows_the_zone_and_folds_weeks(show, browser):
    show(two_days(), "--zone", "Asia/Kolkata")
    assert heat(browser)["Mon 2 Mar"] == [""] * 5 + ["0"] * 9 + ["45"] + ["90"] * 7 + ["45", "0"]
    assert "IST" in browser.each("#heat-map h2")[0]
    show(series(range(48 * HOUR, 30 * 24 * HOUR, HOUR), lambda time: office_hours(time) * (time // HOUR % 168 < 120)))
    noon = {day: hours[12] for day, hours in heat(browser).items()}
    assert list(noon.items()) == [(day, "90") for day in ("Mon", "Tue", "Wed", "Thu", "Fri")] + [
        ("Sat", "0"),
        ("Sun", "0"),
    ]


def test_names_stay_text(show, browser):
    name = "\"'></svg></title><script>a()</script><img src=x onerror=a()>&lt;%s%n"
    show(named("plain"))
    elements = browser.each("body *", "it.tagName + it.getAttributeNames()")
    show(named(name))
    assert browser.each("body *", "it.tagName + it.getAttributeNames()") == elements
    assert browser.each("#holders td")[0] == f"ml/{name}"
    assert browser.each(".strip svg", "it.ariaLabel")[0] == f"{name}0 GPU 0 over time"
    assert name in browser.evaluate("document.title")


def test_it_fits_a_phone_and_follows_the_colour_scheme(show, browser):
    colours = {}
    for scheme in ("light", "dark"):
        show(named("x" * 200), "--rate", "$2000", width=360, scheme=scheme)
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360
        colours[scheme] = browser.evaluate("getComputedStyle(document.body).backgroundColor")
    assert colours["light"] != colours["dark"]


def test_a_large_fleet_makes_a_small_page(show, browser, machine):
    show(large_fleet(5000))
    assert (machine.folder / "page.html").stat().st_size < 100_000
    assert "The 32 most idle of 625 hosts" in browser.each("#timelines h3")[0]


def test_a_snapshot_has_no_charts(show, browser):
    show('DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a"} 40\n')
    assert browser.each("#timelines, #heat-map") == []
    assert "40%" in browser.each("#facts b")
