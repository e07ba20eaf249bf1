"""A field lives as long as the user refers to it, and no longer."""

import gc
import random
import weakref

import fieldnote as ti
import numpy as np
import psutil
import pytest
from fieldnote import magics

pytestmark = pytest.mark.usefixtures("arch")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@ti.kernel
def touch(field: ti.template(), value: int):
    for at in ti.grouped(field):
        field[at] = value


@ti.kernel
def touch_member(owner: ti.template()):
    owner.fields[0][0] = 1


def test_kernels_trees_and_elements_hold_no_field(no_collector):
    class Owner:
        fields = None

    owner, builder = Owner(), ti.FieldsBuilder()
    owner.fields = [ti.Vector.field(2, ti.i32), ti.Struct.field({"a": ti.i32})]
    ti.root.dense(ti.i, 4).place(owner.fields[0])
    builder.dense(ti.i, 4).place(owner.fields[1])
    tree = builder.finalize()
    touch(owner.fields[1], 5)
    touch_member(owner)
    elements = [field[0] for field in owner.fields]
    references = [weakref.ref(item) for item in (owner, *owner.fields, owner.fields[1].a)]
    del owner
    assert [reference() for reference in references] == [None] * 4
    assert (elements[0].to_list(), elements[1].a, tree.destroyed) == ([1, 1], 5, False)


def test_a_cycle_through_a_kernel_is_collected():
    def make():
        field = ti.field(ti.i32, 4)

        @ti.kernel
        def run():
            field[0] = 1

        run()
        field.kernel = run
        return weakref.ref(field)

    reference = make()
    gc.collect()
    assert reference() is None


def resident_megabytes():
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) * 4096 / 2**20


def test_memory_is_returned(no_collector):
    def one_round():
        touch(ti.field(ti.i32, 5_000_000), 1)
        ti.sync()

    one_round()
    before = resident_megabytes()
    for _ in range(15):
        one_round()
    assert resident_megabytes() - before < 100


def test_there_is_no_limit_on_trees():
    for _ in range(1500):
        field, builder = ti.field(ti.i32), ti.FieldsBuilder()
        builder.dense(ti.i, 3).place(field)
        builder.finalize()
    touch(field, 1499)
    assert field[2] == 1499


def test_debug_mode_takes_any_order_of_allocations(arch):
    arch(debug=True)
    choose, living = random.Random(2), []
    for turn in range(200):
        living += [[ti.field(ti.i32, choose.choice([(), 2, (2, 3)])), 0] for _ in range(choose.randrange(3))]
        if living:
            entry = choose.choice(living)
            entry[1] = turn
            touch(*entry)
            del living[: choose.random() < 0.4]
    assert all((field.to_numpy() == value).all() for field, value in living)


@pytest.mark.parametrize("look", [np.asarray, np.from_dlpack])
def test_a_view_outlives_its_field_and_a_reset(look):
    field = ti.field(ti.i32, 300_000)
    field.fill(7)
    view = look(field)[1:]
    del field
    ti.reset()
    assert view.sum() == 2_099_993


def test_a_field_may_have_more_than_two_billion_cells(arch):
    if arch.name != "cpu" or psutil.virtual_memory().available < 3 << 30:
        pytest.skip("needs 2 GiB on the CPU")
    size = 2**31 + 9
    line = ti.field(ti.u8, size)

    @ti.kernel
    def last_marked(field: ti.template()) -> ti.i64:
        last = ti.i64(0)
        for i in field:
            if field[i]:
                ti.atomic_max(last, i)
        return last

    line[size - 2] = 5
    assert (last_marked(line), np.asarray(line)[-2]) == (size - 2, 5)
    del line
    grid = ti.field(ti.u8, (2**16 + 1, 2**15))

    @ti.kernel
    def mark_last_row():
        for j in range(2**15):
            grid[2**16, j] = 1

    mark_last_row()
    assert (np.asarray(grid)[-1].sum(), grid[0, 0], grid[2**16, 7]) == (2**15, 0, 1)


def test_init_keeps_fields_and_reset_and_destroy_free_them(arch):
    kept, doomed, builder = ti.field(ti.i32, 2), ti.field(ti.i32), ti.FieldsBuilder()
    builder.dense(ti.i, 2).place(doomed)
    builder.finalize().destroy()
    touch(kept, 4)
    arch(fast_math=False)
    assert kept[1] == 4
    with pytest.raises(ti.TaichiRuntimeError, match="freed"):
        touch(doomed, 1)
    ti.reset()
    for use in (lambda: kept[0], kept.to_numpy, lambda: touch(kept, 1)):
        with pytest.raises(ti.TaichiRuntimeError, match="freed"):
            use()


class Holder:
    pass


def test_the_table_of_fields_names_them_and_their_holders(arch):
    model, stray = Holder(), Holder()
    model.grids = {"<b>": ti.Vector.field(3, ti.f32, (8, 4))}
    stray.fields = [ti.ndarray(ti.u8, 77)]
    balls = ti.Struct.field({"r": ti.f32, "n": ti.i32}, shape=256)
    table = magics.fields({"model": model, "balls": balls, "same": balls})
    assert ["balls, same", "struct(r=f32, n=i32)", "(256,)", arch.name, "2.0 KiB", ""] in table.rows
    assert ["model.grids['<b>']", "f32[3]", "(8, 4)", arch.name, "384 B", ""] in table.rows
    assert ["(held by a Holder)", "u8", "(77,)", arch.name, "77 B", ""] in table.rows
    assert "<b>" not in table._repr_html_()
