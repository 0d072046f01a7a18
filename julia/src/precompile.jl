# Writes a few programs while the package is precompiled, which spares each session most of the tracer's compile time.
# No device is opened.

let
    __init__()
    isnothing(Libc.Libdl.dlopen(libtenon; throw_error=false)) && return
    x, n = Dense(Float32, (4, 4), 1), Word(Int, 1)
    column = View(Float32, (4,), x, (4, 4), (Span((4,), 1, 1), Span((1,), n, 1)))
    picked = View(Float32, (2,), x, (16,), (Span((2,), n, -2),))
    mapped = Mapped((4, 4), (v, k) -> v > 0 ? sin(v) * 2 : max(v, 7 ÷ k), (x, Single(n, ())))
    for (build, args...) in ((build_array, mapped),
                             (build_array, Rearranged(Float32, (4, 4), x, (2, 1))),
                             (build_update, picked, Single(n, ()), Float32),
                             (build_update, column, column, Float32),
                             (build_scalar, Reduction((), +, x, nothing)),
                             (build_array, Reduction((4,), max, x, nothing)),
                             (build_array, Product((4, 4), Float32, x, x)))
        write_program([(Float32, 16)], 1, build, args)
    end
end

precompile(launch, (Inputs, Function, Vararg{Any}))
precompile(run_program, (Program, Inputs, Vector{Storage}))
precompile(write_tape, (Tape, Vector{Storage}, Vector{Storage}))
precompile(execute, (Executable, Int, Vector{Storage}, Vector{Storage}, Vector{Exception}))
