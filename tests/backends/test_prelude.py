"""OpenCL C under the prelude means what it means to OpenCL, or does not compile."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import PointError

import gpubench as gb
from gpubench.backends.base import Build
from gpubench.backends.cuda.dialect import as_cuda
from gpubench.backends.cuda.nvrtc import Options, compile_cubin, under_prelude

HERE = Path(__file__).parent
EXPRESSIONS = (HERE / "expressions.cl").read_text()
RESULTS = 512


def arrays():
    return {
        "whole": np.zeros((RESULTS, 2), np.int64),
        "real": np.zeros((RESULTS, 2), np.float64),
        "n": np.array([-7, 3, 35, -(2**31), 200, 0], np.int32),
        "x": np.array([-2.5, 0.75, 3.5, 1e20, np.nan, 0], np.float32),
        "counter": np.zeros(1, np.int32),
    }


def evaluated_on(device):
    args = [gb.InOut(array) for array in arrays().values()]
    kernel = gb.Kernel(EXPRESSIONS, name="evaluate", args=args, global_size=1, local_size=1)
    return list(gb.compute(kernel, device=device).values())[:2]


def assert_as_on_opencl(whole, real):
    right_whole, right_real = evaluated_on("cpu")
    assert np.count_nonzero(right_whole[:, 0]) > 250 and np.count_nonzero(right_real[:, 0]) > 90
    pairs = zip(whole.tolist(), right_whole.tolist(), strict=True)
    assert [(found, right) for found, right in pairs if found != right] == []
    np.testing.assert_allclose(real, right_real, rtol=2e-6)


def compiled(source):
    pytest.importorskip("cuda.core", reason="needs the extra `cuda`")
    return compile_cubin(Build(source), "sm_90")


def test_expressions_have_opencls_values_when_the_host_compiles_them(tmp_path):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    text, headers, _ = under_prelude(EXPRESSIONS, Options())
    for name, content in {"main.cpp": f"{text}void __syncthreads() {{}}", **headers}.items():
        (tmp_path / name).write_text(content)
    flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-include", HERE / "cuda_on_host.h"]
    subprocess.run(["g++", *flags, "main.cpp", "-o", "main.so"], cwd=tmp_path, check=True)
    found = arrays()
    ctypes.CDLL(tmp_path / "main.so").evaluate(*(array.ctypes for array in found.values()))
    assert_as_on_opencl(found["whole"], found["real"])


@pytest.mark.gpu
def test_expressions_have_opencls_values_on_cuda():
    if not any(device.backend == "cuda" for device in gb.devices()):
        pytest.skip("needs a CUDA device")
    assert_as_on_opencl(*evaluated_on("cuda"))


def test_the_expressions_compile_for_a_gpu():
    assert b"evaluate" in compiled(EXPRESSIONS).cubin


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("v[0] = v[1] < v[2] ? v[1] : v[2];", "bool"),
        ("\n#define CAST(type) (type)\nv[0] = CAST(float4)(x[0], x[1], x[2], x[3]);", "its_cast"),
        ("v[0] = (float4)(x[0], x[1]);", "one for each lane"),
        ("v[0].xy = v[1].s45;", "no such lane"),
        ("v[0].lo.hi = 1;", "modifiable lvalue"),
        ("v[0].lo.x = 1;", "modifiable lvalue"),
        ("v[0].xy++;", "no operator"),
        ("x[0] = min((int)x[1], (uint)x[2]);", "more than one instance"),
        ("x[0] = abs(x[1]);", "use fabs"),
        ("x[0] = convert_float_rtz((int)x[1]);", "only to nearest"),
        ("x[0] = get_work_dim();", "get_work_dim"),
        ("__local float tile[4], *at;", "__local_needs_its_own_declaration"),
        ("\n#define LOCAL __local\nLOCAL float *at;", "__local_needs_its_own_declaration"),
        ("}\n__kernel void other(__local float *scratch) {", "__local_arguments_need_OpenCL"),
    ],
)
def test_what_would_change_its_meaning_does_not_compile(statement, complaint):
    with pytest.raises(PointError, match=complaint):
        compiled(f"__kernel void k(__global float4 *v, __global float *x) {{ {statement} }}")


@pytest.mark.parametrize(
    ("macros", "declaration"),
    [
        (["POINTER float *"], "__local POINTER at"),
        (["STAR *"], "__local float STAR at"),
        (["STAR *"], "__local float (STAR rows)[4]"),
        (["TO(T) T *", "POINTER TO(float)"], "local POINTER at"),
        (["SAME(T) T"], "__local SAME(float *) at"),
        (["DECLARE(T, name) __local T name"], "DECLARE(float *, at)"),
        (["SHARED __local long int"], "SHARED *at"),
    ],
)
def test_a_macro_cannot_hide_that_a_local_is_a_pointer(macros, declaration):
    defines = "".join(f"#define {macro}\n" for macro in macros)
    with pytest.raises(PointError, match="__local_needs_its_own_declaration"):
        compiled(f"{defines}__kernel void k() {{ {declaration}; }}")


@pytest.mark.parametrize(
    ("macros", "literal"),
    [
        (["CAST (float2)"], "CAST(sin(a), cos(a))"),
        (["CAST(T) (T)", "PAIR CAST(float2)"], "PAIR(sin(a), cos(a))"),
        (["CAST(T) (T)"], "CAST(float2)(sin(a), cos(a))"),
        (["BOTH (sin(a), cos(a))"], "(float2)BOTH"),
        (["T float2", "BOTH sin(a), cos(a)"], "(T)(BOTH)"),
        (["MAKE(T, ...) (T)(__VA_ARGS__)"], "MAKE(float2, sin(a), cos(a))"),
        (["MAKE(T, values) (T)values"], "MAKE(float2, (sin(a), cos(a)))"),
        (["APPLY(cast) cast(sin(a), cos(a))"], "APPLY((float2))"),
    ],
)
def test_a_macro_cannot_turn_a_vector_literal_into_a_comma_expression(macros, literal):
    defines = "".join(f"#define {macro}\n" for macro in macros)
    with pytest.raises(PointError, match="__vector_literal_needs_its_cast"):
        compiled(f"{defines}__kernel void k(__global float2 *v, float a) {{ *v = {literal}; }}")


def test_macros_that_hide_nothing_are_not_refused():
    source = """
    #define SIZE 2 * 4
    #define TILE(name, n) __local float name[n]
    #define JOIN(a, b) a##b
    #define LARGER JOIN(f, max)
    #define SQUARE(x) ((x) * (x))
    #define WRAPPED(a, b) (a)
    #define PAIR(a, b) (JOIN(float, 2))(a, b)
    __kernel void k(__global float2 *v, float a) {
        __local float one[SIZE] __attribute__((aligned(SIZE)));
        TILE(two, 2 * SIZE);
        if (a) (one[0] = 1, two[0] = 2);
        *v = PAIR(LARGER(SQUARE(a), one[0]), WRAPPED(two[0], a)) + (float2)SQUARE(a);
    }"""
    assert compiled(source).cubin


def test_what_is_refused_may_stand_in_code_that_is_switched_off():
    source = "#if 0\n__kernel void old(__local int *a) {}\n#endif\n__kernel void k() {}"
    assert compiled(source).cubin


@pytest.mark.parametrize(
    ("declaration", "is_shared"),
    [
        ("__local float tile[2 * N][N], other[N];", True),
        ("local volatile int count;", True),
        ("#define TILE(name) __local float name[N]\n", True),
        ("__local float *at;", False),
        ("__local float *at = tile + f(1, 2), *end = at;", False),
        ("__local float (*rows)[N];", False),
        ("void f(__local float tile[N][N], int n) {}", False),
        ("x = ((__local float4 *)tile)[0];", False),
        ("__local float *row(int n) { return 0; }", False),
    ],
)
def test_local_variables_are_shared_but_pointers_to_them_are_each_items_own(declaration, is_shared):
    rewritten = as_cuda(declaration, ())
    assert ("__shared__" in rewritten) == is_shared
    assert "local" not in rewritten


def test_comments_strings_and_calls_are_left_alone():
    text = '// local (float2)(a, b)\nf("a << b", g(x)(1, 2)); /* v.xy */\n#define F(x) (x), (y)\n'
    assert as_cuda(text, ()) == text
