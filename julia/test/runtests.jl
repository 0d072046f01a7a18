# Usage: julia --project=julia julia/test/runtests.jl [FILE...], on the back end that TENON_BACKEND names.
include("support.jl")

const FILES = ["array", "indexing", "broadcast", "reductions", "ops", "sorting", "statistics", "structured", "solvers",
               "spectra", "random", "compile"]

@testset "$name" for name in (isempty(ARGS) ? FILES : ARGS)
    Random.seed!(SEED)
    include("$name.jl")
end
