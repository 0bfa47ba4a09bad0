"""Turn the IR that Numba hands to NVIDIA's compiler into code for this processor.

Each thread becomes an LLVM coroutine that suspends at every barrier, and a block runs its threads
one after another from barrier to barrier. Only LLVM is needed, so any processor will do.
"""

import ctypes
import re

import llvmlite.binding as llvm

DIVERGENT_BARRIER, MISALIGNED = 1, 2
REGISTERS = [f"{name}.{axis}" for name in ("tid", "ctaid", "ntid") for axis in "xyz"]
_FRAME = 4096  # Bytes for what a thread keeps across a barrier.

# PTX instruction: (result, parameters, body)
_ONE, _TWO = "float %a", "float %a, float %b"
_INSTRUCTIONS = {
    "mul.rn.f32": ("float", _TWO, "%r = fmul float %a, %b"),
    "add.rn.f32": ("float", _TWO, "%r = fadd float %a, %b"),
    "min.f32": ("float", _TWO, "%r = call float @llvm.minnum.f32(float %a, float %b)"),
    "max.f32": ("float", _TWO, "%r = call float @llvm.maxnum.f32(float %a, float %b)"),
    "abs.f32": ("float", _ONE, "%r = call float @llvm.fabs.f32(float %a)"),
    "lg2.approx.f32": ("float", _ONE, "%r = call float @llvm.log2.f32(float %a)"),
    "ex2.approx.f32": ("float", _ONE, "%r = call float @llvm.exp2.f32(float %a)"),
    "cvt.rni.f32.f32": ("float", _ONE, "%r = call float @llvm.rint.f32(float %a)"),
    "cvt.rni.u32.f32": (
        "i32",
        _ONE,
        "%w = call float @llvm.rint.f32(float %a) %r = call i32 @llvm.fptoui.sat.i32.f32(float %w)",
    ),
    "cvt.f32.f16": ("float", "i16 %a", "%h = bitcast i16 %a to half %r = fpext half %h to float"),
    "cvt.rn.f16.f32": ("i16", _ONE, "%h = fptrunc float %a to half %r = bitcast half %h to i16"),
    "red.add.f64": (
        "void",
        "i64 %a, double %b",
        "%p = inttoptr i64 %a to ptr %r = atomicrmw fadd ptr %p, double %b monotonic",
    ),
}

_RUNTIME = f"""
@registers = global [{len(REGISTERS)} x i32] zeroinitializer
@faults = global i32 0
declare ptr @continuation(ptr, i1)
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @begin(ptr)
declare void @end()

define void @check_alignment(ptr %pointer, i64 %alignment) alwaysinline {{
  %address = ptrtoint ptr %pointer to i64
  %rest = urem i64 %address, %alignment
  %bad = icmp ne i64 %rest, 0
  br i1 %bad, label %report, label %done
report:
  store i32 {MISALIGNED}, ptr @faults
  br label %done
done:
  ret void
}}
"""

_SCHEDULER = f"""
@registers = external global [{len(REGISTERS)} x i32]
@faults = external global i32
@frames = internal global [1024 x [{_FRAME} x i8]] zeroinitializer, align 64
@next = internal global [1024 x ptr] zeroinitializer
declare ptr @thread(ptr, ptr)

; Run every thread to its next barrier, and say whether there was one. All must stop at the same.
define i32 @run_phase(ptr %parameters, i32 %count, i32 %across, i32 %reverse, i32 %resume) {{
entry:
  %last = sub i32 %count, 1
  %backwards = icmp ne i32 %reverse, 0
  %resuming = icmp ne i32 %resume, 0
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%i.next, %agreed]
  %previous = phi ptr [null, %entry], [%stop, %agreed]
  %mirrored = sub i32 %last, %i
  %t = select i1 %backwards, i32 %mirrored, i32 %i
  %x = urem i32 %t, %across
  %y = udiv i32 %t, %across
  store i32 %x, ptr @registers
  store i32 %y, ptr getelementptr(i32, ptr @registers, i32 1)
  %frame = getelementptr [{_FRAME} x i8], ptr @frames, i32 %t
  %slot = getelementptr ptr, ptr @next, i32 %t
  br i1 %resuming, label %again, label %start
start:
  %started = call ptr @thread(ptr %frame, ptr %parameters)
  br label %stopped
again:
  %function = load ptr, ptr %slot
  %resumed = call ptr %function(ptr %frame, i1 false)
  br label %stopped
stopped:
  %stop = phi ptr [%started, %start], [%resumed, %again]
  store ptr %stop, ptr %slot
  %same = icmp eq ptr %stop, %previous
  %is.first = icmp eq i32 %i, 0
  %fine = or i1 %same, %is.first
  br i1 %fine, label %agreed, label %diverged
agreed:
  %i.next = add i32 %i, 1
  %more = icmp ult i32 %i.next, %count
  br i1 %more, label %loop, label %done
diverged:
  store i32 {DIVERGENT_BARRIER}, ptr @faults
  ret i32 0
done:
  %waiting = icmp ne ptr %stop, null
  %result = zext i1 %waiting to i32
  ret i32 %result
}}
"""


class HostKernel:
    """A kernel's code, and the cells through which it learns its position and its shared memory."""

    def __init__(self, modules, entry):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=1
        )
        self.shared_sizes = []
        module, *others = (llvm.parse_assembly(self._for_host(m)) for m in dict.fromkeys(modules))
        for other in others:
            module.link_in(other)
        module.link_in(llvm.parse_assembly(_support(module.get_function(entry))))
        module = _as_coroutine(module, machine)
        module.link_in(llvm.parse_assembly(_SCHEDULER))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

        address = self._engine.get_global_value_address
        self.registers = (ctypes.c_int32 * len(REGISTERS)).from_address(address("registers"))
        self.faults = ctypes.c_int32.from_address(address("faults"))
        self.shared = [
            ctypes.c_void_p.from_address(address(f"shared.{i}"))
            for i in range(len(self.shared_sizes))
        ]
        signature = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *[ctypes.c_int32] * 4)
        self.run_phase = signature(self._engine.get_function_address("run_phase"))

    def _for_host(self, text):
        text = re.sub(r"^(target |!nvvm|@\"?llvm\.used).*", "", text, flags=re.M)
        # The GPU fuses a product with a sum wherever it may, so let this processor do so too.
        text = re.sub(r"= (fmul|fadd|fsub) ", r"= \1 contract ", text)
        # Without these attributes, the optimiser could make two barriers out of one.
        text = text.replace('@"llvm.nvvm.barrier0"()', "@barrier() convergent noduplicate nomerge")
        text = text.replace(" addrspace(1)", "").replace("llvm.nvvm.", "nvvm.")
        text = re.sub(r'asm\s+(?:sideeffect\s+)?"([\w.]+) [^"]*", "[^"]*"\s*', r"@ptx.\1", text)
        for name in set(re.findall(r"@ptx\.([\w.]+)", text)):
            text += "\ndeclare {} @ptx.{name}({})".format(*_INSTRUCTIONS[name], name=name)
        text = re.sub(
            r'^(.* (?:load|store) .*)\* (%"[^"]+"), align (\d+)$',
            r"call void @check_alignment(ptr \2, i64 \3)\n\1* \2, align 1",
            text,
            flags=re.M,
        )
        return self._move_shared_memory(text) + "\ndeclare void @check_alignment(ptr, i64)"

    def _move_shared_memory(self, text):
        """Reach each shared array through a pointer, so that it can lie between guard pages."""
        pattern = r'^(@"[^"]+") = internal addrspace\(3\) global \[(\d+) x float\].*'
        for name, count in re.findall(pattern, text, flags=re.M):
            cell = f"@shared.{len(self.shared_sizes)}"
            self.shared_sizes.append(4 * int(count))
            text = re.sub(
                rf"^{re.escape(name)} = .*", f"{cell} = global ptr null", text, flags=re.M
            )
            text = re.sub(rf"bitcast .* {re.escape(name)} to .*", f"load ptr, ptr {cell}", text)
        return text.replace(" addrspace(3)", "").replace("addrspacecast", "bitcast")


def _support(kernel):
    """The GPU's instructions and registers, and a thread that reads parameters as a launch does."""
    lines = [_RUNTIME]
    for name, (result, parameters, body) in _INSTRUCTIONS.items():
        ending = "ret void" if result == "void" else f"ret {result} %r"
        lines.append(f"define {result} @ptx.{name}({parameters}) alwaysinline {{{body} {ending}}}")
    for index, name in enumerate(REGISTERS):
        lines.append(
            f"define i32 @nvvm.read.ptx.sreg.{name}() alwaysinline {{"
            f"%r = load i32, ptr getelementptr(i32, ptr @registers, i32 {index}) ret i32 %r}}"
        )
    types = [str(argument.type) for argument in kernel.arguments]
    lines.append(f'declare void @"{kernel.name}"({", ".join(types)})')
    lines.append("define ptr @thread(ptr %frame, ptr %parameters) { call void @begin(ptr %frame)")
    for i, kind in enumerate(types):
        lines.append(f"%slot{i} = getelementptr ptr, ptr %parameters, i32 {i}")
        lines.append(f"%at{i} = load ptr, ptr %slot{i} %value{i} = load {kind}, ptr %at{i}")
    values = ", ".join(f"{kind} %value{i}" for i, kind in enumerate(types))
    lines.append(
        f'call void @"{kernel.name}"({values}) alwaysinline call void @end() ret ptr null }}'
    )
    return "\n".join(lines)


def _as_coroutine(module, machine):
    """Inline everything into the thread, where barriers can then become suspensions."""
    for function in module.functions:
        if not function.is_declaration and function.name != "thread":
            function.linkage = "internal"
    _optimise(module, machine, 1)

    ended = "void" if llvm.llvm_version_info[0] >= 22 else "i1"
    header = "define ptr @thread(ptr %frame, ptr %parameters) presplitcoroutine {"
    text = re.sub(r"define .* @thread\(.*", header, str(module).replace("tail call", "call"))
    for marker, replacement in {
        "call void @begin(ptr %frame)": (
            f"%id = call token @llvm.coro.id.retcon(i32 {_FRAME}, i32 64, ptr %frame, "
            "ptr @continuation, ptr @malloc, ptr @free)\n"
            "%handle = call ptr @llvm.coro.begin(token %id, ptr null)"
        ),
        "call void @end()": f"call {ended} @llvm.coro.end(ptr %handle, i1 false, token none)",
    }.items():
        text = text.replace(marker, replacement)
    first, *rest = re.split(r"call void @barrier\(\).*", text)
    suspend = "%unwind{} = call i1 (...) @llvm.coro.suspend.retcon.i1()"
    text = first + "".join(suspend.format(i) + part for i, part in enumerate(rest))
    for declaration in ("ptr @continuation(ptr, i1)", "ptr @malloc(i64)", "void @free(ptr)"):
        if f"declare {declaration}" not in text:
            text += f"\ndeclare {declaration}"

    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = llvm.get_process_triple(), str(machine.target_data)
    module.verify()
    _optimise(module, machine, 0)  # Any more could make two suspensions out of one barrier.
    missing = [f.name for f in module.functions if f.name.startswith(("nvvm.", "__nv_"))]
    assert not missing, f"the host has no stand-in for {missing}"
    return module


def _optimise(module, machine, level):
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))
    builder.getModulePassManager().run(module, builder)
