import re

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import dispatch, load_case
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.network import build_network
from mlmc_stream.apps.dispatch.recourse import settle
from mlmc_stream.apps.dispatch.rows import flows_of, form_rows
from mlmc_stream.apps.dispatch.schedule import schedule_of
from mlmc_stream.service.catalogue import Catalogue
from tests.apps.dispatch.case_checks import assert_same_case, assert_valid
from tests.apps.dispatch.own_grid import CASE, SERIES, STORAGE, UNITS, grid_of, write_files
from tests.apps.dispatch.scenarios import draw_scenarios

LINES = ("10-7", "10-31", "7-44", "31-44", "31-58", "31-58_2", "44-58")


def changed(old, new, text=CASE):
    assert old in text
    return text.replace(old, new, 1)


def peer_flows(path, lost=None):
    """pandapower's DC flows at the from ends of `LINES`."""
    import pandapower
    from pandapower.converter.matpower import from_mpc

    net = from_mpc(str(path))
    elements = net._from_ppc_lookups["branch"].iloc[: len(LINES)]
    places = list(zip(elements.element_type, elements.element.astype(int), strict=True))
    if lost is not None:
        net[places[lost][0]].loc[places[lost][1], "in_service"] = False
    pandapower.rundcpp(net, trafo_model="pi", numba=False)
    columns = {"line": "p_from_mw", "trafo": "p_hv_mw"}
    return np.array([net[f"res_{kind}"][columns[kind]][index] for kind, index in places])


@pytest.mark.filterwarnings("ignore")
def test_flows_match_pandapower_before_and_after_outages(tmp_path):
    files = write_files(tmp_path)
    case = load_case(**files, hours=1)
    network, model = case.network, flows_of(case)
    flows = model.fixed[:, 0] + model.by_chain @ [190, 100, 24]
    flows += model.by_factor @ case.uncertainty.at_knots[0]
    assert network.lines == LINES
    np.testing.assert_allclose(flows, peer_flows(files["grid"]), atol=1e-6)
    assert network.contingencies.tolist() == [0, 1, 2, 3, 5, 6]
    grid, injections = grid_of(tmp_path), case.injections[0] + [190, 100, 0, 24, 0]
    for lost in (2, 3):
        expected = peer_flows(files["grid"], lost)
        after = flows + network.outage_factors[lost] * flows[lost]
        np.testing.assert_allclose(after, expected, atol=1e-6)
        rebuilt = build_network(grid, None, [], outages=[LINES[lost]])
        after = rebuilt.shift_factors @ injections + rebuilt.loop_flows
        np.testing.assert_allclose(after, expected, atol=1e-6)


def test_a_bare_case_lists_its_defaults(tmp_path):
    case = load_case(**write_files(tmp_path))
    assert_valid(case)
    assert case.units.ids == ("gen_1", "gen_2", "gen_3")
    assert case.units.on.all()
    np.testing.assert_allclose(case.units.ramp, [180, 90, 90])
    np.testing.assert_allclose(case.injections, np.tile([0, -60, -124, -150, 20], (25, 1)))
    np.testing.assert_allclose(case.network.normal_rating[:4], [150, 130, 90, np.inf])
    np.testing.assert_allclose(case.network.emergency_rating[:4], [170, 156, 108, np.inf])
    for words in ("buses.*: 99", "1.2 × RATE_A", "60%", "segments: gen_1", "PD", "default error"):
        assert re.search(words, "\n".join(case.assumed))


def test_a_unit_may_start_from_a_negative_output(tmp_path):
    assert load_case(**write_files(tmp_path), initial={"gen_3": -12}).units.initial[2] == -12
    with pytest.raises(ms.InputError, match="gen_1 is -12 MW"):
        load_case(**write_files(tmp_path), initial={"gen_1": -12})


def test_both_cost_models_become_convex_segments(tmp_path):
    first, second, third = grid_of(tmp_path).of_kind("slow")
    middles = 40 + 26 * (np.arange(10) + 0.5)
    np.testing.assert_allclose(first.marginal_costs, 0.04 * middles + 15)
    assert first.minimum_cost == pytest.approx(0.02 * 40**2 + 15 * 40 + 100)
    assert (second.segment_starts, second.marginal_costs) == ((0, 100), (25, 40))
    assert (third.minimum, third.minimum_cost, third.marginal_costs) == (-30, -1350, (45,))

    concave = grid_of(tmp_path, grid=changed("200 6500", "200 3500"))
    assert concave.generators[1].marginal_costs == (20,)
    assert "Costs that are not convex give way to their convex hull: gen_2." in concave.assumed


def test_ramps_names_fuels_and_dc_lines_are_read(tmp_path):
    text = re.sub(r"(?m)(90 -90 .*);", r"\1 0 0 0 0 0 0 1 20 35 0 0;", CASE)
    text += "mpc.gen_name = {'A 100%' 'ST'; 'B' 'ST'; 'C' 'WT'; 'D' 'ST'; 'E' 'ST'};\n"
    text += "mpc.genfuel = {'coal'; 'ng'; 'wind'; 'ng'; 'ng'};\n"
    text += "mpc.dcline = [10 58 1 50 0 0 0 1 1 0 99 0 0 0 0 1 0.02\n"
    text += "10 44 0 50 0 0 0 1 1 0 99 0 0 0 0 0 0];"
    grid = grid_of(tmp_path, grid=text)
    assert [(unit.id, unit.ramp) for unit in grid.of_kind("slow")] == [("A 100%", 70), ("B", 70)]
    assert grid.forecasts["unit", "C"].values.tolist() == [24]
    np.testing.assert_allclose(grid.transfers, [-50, 0, -4, 0, 48])


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CASE.replace("\n", "\r\n").encode(),
        "% Réseau, it's 50% [old];\n".encode("latin-1") + CASE.encode(),
        CASE.replace("0.9;", "0.9; % as in mpc.bus = [1 2];").replace("];\n", "]\n"),
        changed("mpc.gen =", "%{\nmpc.gen = [1 2 3];\n%}\n%mpc.gen = [4];\nmpc.gen ="),
        re.sub(r"(?<=\d) +(?=[\d-])", ",", CASE).replace(";\n  ", "; "),
        CASE.replace(" -360 360;", " ... angles\n -360 360").replace("90 -90", "Inf -Inf"),
        CASE.replace("mpc", "grid") + "grid.bus_name = {\n'a;b'\n'c}'\n};\nend\n",
        CASE.partition("\n")[2].replace("0    0    0;", "0;") + "mpc.dcline = zeros(0, 17);",
    ],
    ids=range(8),
)
def test_any_spelling_gives_the_same_case(tmp_path, text):
    expected = load_case(**write_files(tmp_path), hours=1)
    assert_same_case(load_case(**write_files(tmp_path, text), hours=1), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mpc.gencost", "mpc.bus(:, 3) = mpc.bus(:, 3) / 1e3;\nmpc.gencost", "row 29: .*not run"),
        ("0.9;\n];", "0.9;\n", "row 4: .*close its brackets"),
        ("= 100;", "= 0;", "row 3: mpc.baseMVA must be a positive"),
        (" 7 2  60", "10 2  60", "row 6: BUS_I of mpc.bus is 10, but it must differ"),
        (" 7 2  60", " 7 2  NaN", "row 6: PD of mpc.bus is nan"),
        (" 7 2  60", " 7 2  6o", "row 6: '6o' in mpc.bus is not a number"),
        (" 7 2  60", " 7 2", "row 6: this row of mpc.bus has 12 numbers, not 13"),
        ("44 58 0 0.05", "44 59 0 0.05", "row 26: T_BUS of mpc.branch is 59"),
        ("44 58 0 0.05", "44 58 0 0", "row 26: BR_X"),
        ("300  40", "30 40", "row 13: PMIN of mpc.gen is 40, but it must not exceed PMAX"),
        ("2 0 0 3 0.02", "3 0 0 3 0.02", "row 30: MODEL"),
        ("1 0 0 3", "1 0 0 4", "row 31: NCOST of mpc.gencost asks for 8"),
        ("2500  200", "2500  100", "row 31: the outputs .* must rise"),
        ("mpc.branch", "mpc.branches", "has no mpc.branch"),
        ("];\nmpc.gen ", "5 1 9 0 0 0 1 1 0 1 1 1 1];\nmpc.gen ", "row 11: BUS_I .* joined"),
    ],
)
def test_damage_is_refused_with_its_row(tmp_path, old, new, message):
    with pytest.raises(ms.InputError, match=f"case.m.*{message}"):
        grid_of(tmp_path, grid=changed(old, new))


def test_units_and_storage_change_and_add_to_the_case(tmp_path):
    units = "Id;Kind;Bus;Max MW;Min up hours;Marginal cost\nGEN_1;;;250,5;4;\ngen_2;Off;;;;\n"
    grid = grid_of(tmp_path, units=units + "spare;peaker;58;40;;70\n", storage=STORAGE)
    plants = {plant.id: plant for plant in grid.generators}
    assert (plants["gen_1"].maximum, plants["gen_1"].minimum_up_hours) == (250.5, 4)
    assert plants["gen_1"].segment_starts[1] == pytest.approx(40 + 21.05)
    assert plants["gen_2"].kind == "passive"
    assert (plants["spare"].bus, plants["spare"].full_load_cost) == (4, 70)
    assert (plants["cell"].stored, plants["cell"].round_trip) == (25, 0.85)
    assert not grid.always_on


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("units", "id,ramp_mw_per_hr\ngen_1,5", "row 1: .*did you mean 'ramp_mw_per_hour'"),
        ("units", "id,kind\ngen1x,wind", "row 2: the grid has no unit 'gen1x'"),
        ("units", "id,kind\ngen_1,coal", "row 2: 'kind' is 'coal', but it must be one of slow"),
        ("units", "id,bus\ngen_1,99", "row 2: 'bus' is '99'"),
        ("units", "id,max_mw\ngen_1,30", "row 2: the minimum output of gen_1 is 40 MW"),
        ("units", "id,max_mw\ngen_1,90\nGen 1,80", "row 3: 'id' is 'Gen 1', but it must differ"),
        ("units", UNITS, "The new unit breeze needs a forecast"),
        ("storage", STORAGE.replace("cell", "gen_1"), "row 2: 'id' is 'gen_1'"),
        ("storage", STORAGE.replace("cell", "Total"), "name one battery, not a total"),
        ("storage", "id,bus,power_mw,energy_mwh,round_trip_percent\nb,7,1,1,0.9", "be like 85"),
    ],
)
def test_bad_tables_are_refused(tmp_path, name, text, message):
    with pytest.raises(ms.InputError, match=message):
        grid_of(tmp_path, **{name: text})


def test_remarks_and_percent_signs_are_read_past(tmp_path):
    storage = "id,bus,power_mw,energy_mwh,round_trip_percent,Notes\nb,7,1,1,90%,new"
    assert grid_of(tmp_path, storage=storage).of_kind("battery")[0].round_trip == 0.9


def test_the_tables_need_a_matpower_grid(tmp_path):
    with pytest.raises(ms.InputError, match="'units' needs a grid that is a MATPOWER"):
        load_case(units=write_files(tmp_path, units=UNITS)["units"])


@pytest.mark.parametrize("name", ["grid", "series", "units", "storage"])
def test_the_service_reads_none_of_the_files_outside_its_data_folder(tmp_path, name):
    (data := tmp_path / "data").mkdir()
    tables = {"series": SERIES, "units": UNITS, "storage": STORAGE}
    outside = str(write_files(tmp_path, **tables)[name])
    parameters = {key: path.name for key, path in write_files(data, **tables).items()}
    for value in [outside, *[["series.csv", "../series.csv"]] * (name == "series")]:
        document = {"kind": "dispatch", "parameters": parameters | {name: value}}
        with pytest.raises(ms.InputError, match="outside the service's --data-dir"):
            Catalogue([], data).build(document, {})


def test_lines_can_be_taken_out_and_derated(tmp_path):
    grid = grid_of(tmp_path)
    network = build_network(grid, ["10-7", "31-44"], [], ["31-44"], {"10-7": 75, "31-44": 9})
    assert network.contingencies.tolist() == [0]
    assert (network.normal_rating[0], network.emergency_rating[0]) == (75, 85)
    with pytest.raises(ms.InputError, match=r"of 31-58_2, 44-58 would island .* buses: 58\."):
        build_network(grid, None, [], outages=["44-58", "31-58_2"])
    with pytest.raises(ms.InputError, match="Unknown line '10-8'"):
        build_network(grid, None, [], ratings={"10-8": 5})
    with pytest.raises(ms.InputError, match="'58-31_2': did you mean '31-58_2'"):
        build_network(grid, None, [], outages=["58-31_2"])


def test_the_plan_is_as_good_as_the_linear_programme(tmp_path):
    parameters = write_files(tmp_path, series=SERIES, units=UNITS, storage=STORAGE) | {"hours": 4}
    case = load_case(**parameters)
    problem = dispatch(**parameters)
    plan = ms.minimize(problem, work=100_000, seed=1, workers=0)
    peer, unseen = solve_lp(case, *draw_scenarios(case, 200)), draw_scenarios(case, 600, seed=1)
    assert peer.line_rows > 0
    theirs, ours = (solve_lp(case, *unseen, x=x).objective for x in (peer.x, plan.x))
    assert ours <= theirs * (1 + 2e-4)

    model, (instants, values, hours_each) = problem.model, unseen
    schedule, rows = schedule_of(model.plant, plan.x), form_rows(model.flows, model.screen(plan.x))
    paths = instants.T.copy(), values.transpose(1, 0, 2).copy(), hours_each
    outputs, _ = settle(model.balancing, rows, schedule, *paths, 1, False, np.zeros((0, 0, 0)))
    assert schedule.cost + outputs[0, :, 0].mean() == pytest.approx(ours, rel=1e-7)
