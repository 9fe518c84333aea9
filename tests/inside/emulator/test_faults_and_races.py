"""What a GPU shows only sometimes, the emulator shows every time. What a GPU allows, it allows."""

import time

import numpy as np
import pytest
from emulating import launch

from triton_matrix_probe import emulator
from triton_matrix_probe.emulator.errors import CannotEmulate, OutOfBounds, Race
from triton_matrix_probe.emulator.lanes import ALL

GARBAGE = 0x7B7B7B7B
THREADS = np.arange(64, dtype=np.uint32)


def kernel(body):
    """Each thread has the addresses of its own words in %source, %target and %own, and stores %value at the end."""
    return f"""
    .extern .shared .align 16 .b8 memory[];
    .visible .entry sample(.param .u64 source, .param .u64 target) {{
        .reg .b32 %thread, %program, %index, %value, %own, %other, %base, %r<4>;
        .reg .b64 %source, %target, %first; .reg .pred %first_warp, %p;
        mov.u32 %thread, %tid.x; mov.u32 %program, %ctaid.x; mad.lo.u32 %index, %program, 64, %thread;
        ld.param.u64 %first, [source]; mad.wide.u32 %source, %index, 4, %first;
        ld.param.u64 %target, [target]; mad.wide.u32 %target, %index, 4, %target;
        mov.u32 %base, memory; mad.lo.u32 %own, %thread, 4, %base; xor.b32 %other, %own, 128;
        setp.lt.u32 %first_warp, %thread, 32; mov.u32 %value, %thread;
        {body}
        st.global.b32 [%target], %value;
        ret;
    }}"""


def run(body, programs=1, source=None, **options):
    source = np.arange(64 * programs, dtype=np.uint32) + 100 if source is None else source
    target = np.zeros(64 * programs, np.uint32)
    launch(kernel(body), [source, target], (programs, 1, 1), shared_bytes=512, **options)
    return target


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("st.global.b32 [%target+4], 1;", "store at byte 256 of array 1, which has 256 bytes"),
        ("ld.global.b32 %value, [%source+4];", "depends on a load at byte 256 of array 0"),
        ("ld.global.b32 %r0, [%source+4194304];", "illegal memory access: a load"),
        ("atom.global.add.u32 %r0, [%target+-4], 1;", "store at byte -4"),
        ("ld.global.v2.b32 {%r0, %r1}, [%source];", "misaligned"),
        ("mov.u64 %source, 0; ld.global.b32 %r0, [%source];", "null pointer"),
        ("st.shared.b32 [%own+260], 1;", "byte 512 of 512 of shared memory"),
        ("ld.shared.b32 %r0, [%own+-4];", "byte -4 of 512 of shared memory"),
        ("ld.shared.b32 %r0, [%own+2];", "misaligned"),
    ],
)
def test_faults(body, message):
    with pytest.raises(OutOfBounds, match=message):
        run(body)


def test_an_unused_load_past_a_tensor_is_judged_by_whether_a_gpu_could_fault():
    assert (run("ld.global.b32 %r0, [%source+256];") == THREADS).all()
    with pytest.raises(CannotEmulate, match="may fault on a GPU"):
        run("ld.global.b32 %r0, [%source+512];")


def test_a_vector_that_straddles_the_end_gives_the_elements_inside():
    source = np.array([5, 6, 7], np.uint32)
    assert (run("ld.global.v4.b32 {%r0, %r1, %value, %r3}, [%first];", source=source) == 7).all()


def test_a_tensor_that_lies_inside_another_hides_none_of_it():
    whole = np.arange(64, dtype=np.uint8)
    memory = emulator.Regions(
        [emulator.Region(1 << 32, whole, "whole"), emulator.Region(8 + (1 << 32), whole[8:16], "")]
    )
    addresses = np.arange(1 << 32, 64 + (1 << 32), dtype=np.uint64)[None]
    memory.store(addresses, np.ones((1, 1), np.uint8), ALL)
    assert (whole == 1).all()


def test_threads_that_are_off_may_hold_any_address():
    body = "setp.gt.u32 %p, %thread, 0; @%p add.u64 %source, %source, 99999999; @!%p ld.global.b32 %value, [%source];"
    assert run(body).tolist() == [100, *range(1, 64)]


@pytest.mark.parametrize(
    "fetch",
    ["ld.param.u64 %first, [%r0];", "cvt.u64.u32 %first, %r0; cvta.param.u64 %first, %first; ld.u64 %first, [%first];"],
)
def test_the_address_of_a_parameter_fits_in_32_bits(fetch):
    choose = "mov.b32 %r0, source; mov.b32 %r1, target; selp.b32 %r0, %r0, %r1, %first_warp;"
    assert run(choose + fetch + "ld.global.b32 %value, [%first];").tolist() == [100] * 32 + [0] * 32


def test_what_was_never_written_is_garbage():
    assert (run("ld.shared.b32 %value, [%own];") == GARBAGE).all()
    assert (run("mov.b32 %value, %r0;") == GARBAGE).all()


WRITE, READ = "st.shared.b32 [%own], %thread;", "ld.shared.b32 %value, [%other];"


@pytest.mark.parametrize(
    "body",
    [
        WRITE + READ,
        f"{WRITE} bar.sync 0; {READ} st.shared.b32 [%own], 99;",
        "st.shared.b32 [%base], %thread;",
        f"{WRITE} bar.warp.sync -1; {READ}",
        f"setp.ne.u32 %p, %program, 2; @%p bra SKIP; {WRITE} {READ} SKIP:",
        f"cp.async.ca.shared.global [%own], [%source], 4; bar.sync 0; cp.async.wait_all; {READ}",
        # Only in one program do the values differ, or the places meet.
        "setp.eq.u32 %p, %program, 2; selp.b32 %r0, %thread, 7, %p; st.shared.b32 [%base], %r0;",
        f"setp.eq.u32 %p, %program, 3; selp.b32 %other, %other, %own, %p; {WRITE} {READ}",
    ],
)
def test_races(body):
    with pytest.raises(Race, match="with no barrier between"):
        run(body, programs=4)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{WRITE} bar.sync 0; {READ}", THREADS ^ 32),
        (f"{WRITE} xor.b32 %other, %own, 4; {READ}", THREADS ^ 1),
        ("st.shared.b32 [%base], 7; ld.shared.b32 %value, [%base];", 7),
        (f"{WRITE} bar.sync 0; {READ} {WRITE}", THREADS ^ 32),
        (
            f"@!%first_warp bra OTHER; {WRITE} bar.arrive 1, 64; bra END; OTHER: bar.sync 1, 64; {READ} END:",
            THREADS % 32,
        ),
        (f"{WRITE} @%first_warp bra END; bar.sync 0; {READ} END:", THREADS % 32),
    ],
)
def test_no_race(body, expected):
    assert (run(body) == expected).all()


def test_some_threads_update_shared_memory_atomically():
    body = "st.shared.b32 [%base], 0; bar.sync 0; @%first_warp red.shared.add.u32 [%base], %thread; bar.sync 0;"
    assert (run(body + "ld.shared.b32 %value, [%base];", programs=2) == sum(range(32))).all()


def test_a_copy_lands_only_when_its_group_is_waited_for():
    copies = """cp.async.ca.shared.global [%own], [%source], 4; cp.async.commit_group;
        cp.async.ca.shared.global [%own+256], [%source], 4; cp.async.commit_group; cp.async.wait_group 1;"""
    assert (run(f"{copies} ld.shared.b32 %value, [%own];") == THREADS + 100).all()
    assert (run(f"{copies} ld.shared.b32 %value, [%own+256];") == GARBAGE).all()


def test_a_copy_that_arrives_at_an_mbarrier_lands_only_when_that_is_waited_for():
    copy = """setp.eq.u32 %p, %thread, 0; @%p mbarrier.init.shared.b64 [%base+256], 64; bar.sync 0;
        cp.async.ca.shared.global [%own], [%source], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%base+256];"""
    wait = "AGAIN: mbarrier.try_wait.parity.shared.b64 %p, [%base+256], 0; @!%p bra AGAIN;"
    assert (run(copy + wait + READ) == (THREADS ^ 32) + 100).all()
    assert (run(f"{copy} bar.sync 0; {READ}") == GARBAGE).all()


PRODUCT = """.reg .b64 %d; shr.u32 %r0, %base, 4; cvt.u64.u32 %d, %r0;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d, %d, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;"""
PRODUCT_WAIT = "wgmma.wait_group.sync.aligned 0;"
COPY = "cp.async.ca.shared.global [%own], [%source], 4;"
COPY_BESIDE = COPY.replace("%own", "%own+512")


def run_warpgroup(body, source=0):
    """Returns its warnings."""
    arrays, warnings = [np.full(128, source, np.uint32), np.zeros(128, np.uint32)], []
    launch(kernel(body), arrays, threads=128, shared_bytes=1024, warn=warnings.append)
    return warnings


@pytest.mark.parametrize("change", [WRITE, COPY])
def test_an_operand_of_wgmma_must_not_change_before_the_wait(change):
    run_warpgroup(PRODUCT + PRODUCT_WAIT + change)
    with pytest.raises(Race, match="wgmma"):
        run_warpgroup(PRODUCT + change + PRODUCT_WAIT)


@pytest.mark.parametrize("fill", [WRITE, COPY + "cp.async.wait_all;"])
def test_an_operand_of_wgmma_that_other_warps_store_needs_a_barrier(fill):
    run_warpgroup(fill + "bar.sync 0;" + PRODUCT + PRODUCT_WAIT)
    with pytest.raises(Race, match="reads byte"):
        run_warpgroup(fill + PRODUCT + PRODUCT_WAIT)


def test_a_copy_beside_an_operand_of_wgmma_or_of_the_same_bytes_is_no_race():
    assert not run_warpgroup(PRODUCT + COPY_BESIDE + "cp.async.wait_all;" + PRODUCT_WAIT)
    assert not run_warpgroup(PRODUCT + COPY + "cp.async.wait_all;" + PRODUCT_WAIT, source=GARBAGE)


def test_a_copy_over_an_operand_that_queues_behind_other_copies_gets_a_warning():
    assert run_warpgroup(f"{PRODUCT} {COPY_BESIDE} cp.async.commit_group; {COPY} cp.async.wait_all; {PRODUCT_WAIT}")


def test_threads_that_loop_apart_meet_again():
    loop = "mov.u32 %value, 0; mov.u32 %r0, %index; LOOP: add.u32 %value, %value, %r0; sub.s32 %r0, %r0, 7;"
    loop += "setp.gt.s32 %p, %r0, 0; @%p bra LOOP; shfl.sync.bfly.b32 %value, %value, 1, 31, -1;"
    assert run(loop, programs=3).tolist() == [sum(range(index ^ 1, 0, -7)) for index in range(192)]


def test_programs_wait_for_later_ones_even_in_other_batches():
    """Each waits until the last has raised a flag."""
    body = """setp.eq.u32 %p, %program, 1099; @%p st.volatile.global.b32 [%first], 5;
        AGAIN: ld.volatile.global.b32 %value, [%first]; setp.eq.u32 %p, %value, 0; @%p bra AGAIN;"""
    assert (run(body, programs=1100, source=np.zeros(1, np.uint32)) == 5).all()


def test_programs_of_a_cluster_read_each_others_shared_memory():
    body = """st.shared.b32 [%own], %index; barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 %r0, %cluster_ctarank; xor.b32 %r0, %r0, 1; mapa.shared::cluster.u32 %other, %own, %r0;
        ld.shared::cluster.b32 %value, [%other];"""
    assert (run(body, programs=4, cluster=(2, 1, 1)) == np.arange(256) ^ 64).all()


def test_only_the_chosen_programs_of_a_grid_run():
    written = run("add.u32 %value, %program, 1;", programs=9, chosen=[0, 8, 3])
    assert written[::64].tolist() == [1, 0, 0, 4, 0, 0, 0, 0, 9]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("vmad.s32.s32.s32 %r0, %r1, %r2, %r3;", "lacks the instruction vmad.s32.s32.s32"),
        ("prmt.b32.f4e %r0, %r1, %r2, %r3;", "lacks the instruction prmt.b32.f4e"),
        ("mov.u32 %r0, %smid;", "lacks %smid"),
        ("tcgen05.commit.cta_group::2.mbarrier::arrive::one.b64 [%base];", "lacks the instruction tcgen05.commit"),
        ("ld.shared.b32 %r0, [%own+2*4];", "cannot parse"),
        ("? add.u32 %value, %value, 1;", "cannot parse"),
        ("AGAIN: ld.volatile.global.b32 %r0, [%first]; bra AGAIN;", "wait for something that no program does"),
        ("@%first_warp bar.sync 1; @!%first_warp bar.sync 2;", "a barrier that the others never reach"),
        ("setp.lt.u32 %p, %thread, 5; @%p shfl.sync.idx.b32 %r0, %value, 9, 31, -1;", "in different places"),
    ],
)
def test_what_it_cannot_judge_is_named(body, reason):
    with pytest.raises(CannotEmulate, match=reason):
        run(body)


def test_an_atomic_on_a_modules_own_variable_is_no_fault():
    with pytest.raises(CannotEmulate, match="own variables"):
        launch(".global .b32 count;" + kernel("red.global.add.u32 [count], 1;"), [THREADS, THREADS.copy()])


@pytest.mark.parametrize(
    "body",
    [
        "mov.b32 %r3, %thread; { .reg .b32 %r<3>; add.u32 %r2, %r3, 1; mov.b32 %value, %r2; }",
        "setp.gt.u32 %p, %thread, 99; @ ! %p add.u32 %value, %value, 1;; @ %p trap;",
    ],
)
def test_what_people_write_in_inline_assembly(body):
    assert (run(body) == THREADS + 1).all()


def test_an_unknown_instruction_that_no_thread_reaches_does_no_harm():
    assert (run("bra END; vmad.s32.s32.s32 %r0, %r1, %r2, %r3; END:") == THREADS).all()


def test_it_gives_up_long_before_a_deadline_that_it_cannot_meet():
    code, began = emulator.decode(".entry idle() { .reg .b32 a; mov.u32 a, %ctaid.x; ret; }"), time.monotonic()
    with pytest.raises(CannotEmulate, match="too large"):
        emulator.run(
            code, emulator.Launch((2**31 - 1, 999, 1), (128, 1, 1), b"", deadline=began + 600), emulator.Regions([])
        )
    assert time.monotonic() - began < 30


def test_printf(capsys):
    text = ", ".join(map(str, b"%u is %5.2f\n\0"))
    body = """.local .align 8 .b8 values[16]; .reg .b64 %a; .param .b64 template; .param .b64 arguments; .param .b32 n;
        st.local.b32 [values], %thread; st.local.f64 [values+8], 0d4004000000000000;
        mov.u64 %a, text; st.param.b64 [template], %a; cvta.local.u64 %a, values; st.param.b64 [arguments], %a;
        setp.lt.u32 %p, %thread, 2; @%p call.uni (n), vprintf, (template, arguments);"""
    launch(f".global .b8 text[] = {{{text}}};" + kernel(body), [np.zeros(64, np.uint32), np.zeros(64, np.uint32)])
    assert capsys.readouterr().out == "0 is  2.50\n1 is  2.50\n"
