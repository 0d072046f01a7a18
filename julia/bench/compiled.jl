# Usage: julia --project=julia julia/bench/compiled.jl [PYTHON]
#
# Times two functions under @compile: a heat equation against Array, and an MLP's training step against the same step in
# JAX on Tenon, if PYTHON names an interpreter that has both. The peers take turns, and each one's best time counts.
using LinearAlgebra, Printf, Statistics, Tenon

const TURNS, CALLS = 5, 20

function diffuse!(u, v, steps)
    for _ in 1:steps
        @views @. v[2:end-1, 2:end-1] = u[2:end-1, 2:end-1] + 0.2f0 * (u[1:end-2, 2:end-1] + u[3:end, 2:end-1] +
                                        u[2:end-1, 1:end-2] + u[2:end-1, 3:end] - 4u[2:end-1, 2:end-1])
        u, v = v, u
    end
    return u
end

function train!(layers, x, y)
    inputs = [x]
    for (w, b) in layers[1:end-1]
        push!(inputs, max.(w * inputs[end] .+ b, 0))
    end
    miss = layers[end].w * inputs[end] .+ layers[end].b .- y
    gradient = miss .* (2.0f0 / length(miss))
    for ((w, b), input) in Iterators.reverse(zip(layers, inputs))
        below = ifelse.(input .> 0, w' * gradient, 0.0f0)
        w .-= 0.01f0 .* (gradient * input')
        b .-= 0.01f0 .* vec(sum(gradient; dims=2))
        gradient = below
    end
    return mean(abs2, miss)
end

function best_seconds(call)
    return minimum(1:CALLS) do _
        @elapsed (call(); Tenon.synchronize())
    end
end

function report(name::String, peer_name::String, ours, peer)
    times = [(ours(), peer()) for _ in 1:TURNS]
    mine, theirs = minimum(first, times), minimum(last, times)
    @printf("%s: %.2f ms compiled, %.2f ms with %s; speed %.2f\n", name, 1e3mine, 1e3theirs, peer_name, theirs / mine)
end

let u = rand(Float32, 64, 64), v = copy(u), x = TenonArray(u), y = copy(x)
    compiled = @compile diffuse!(x, y, 1000)
    Array(compiled(x, y, 1000)) ≈ diffuse!(u, v, 1000) || error("the heat equations differ")
    report("1,000 steps of heat on 64 by 64", "Array", () -> best_seconds(() -> compiled(x, y, 1000)),
           () -> best_seconds(() -> diffuse!(u, v, 1000)))
end

isempty(ARGS) || let sizes = [784, 512, 512, 10], batch = 128
    layers = [(w=Tenon.randn(n, m) ./ sqrt(Float32(m)), b=Tenon.zeros(n)) for (m, n) in zip(sizes, sizes[2:end])]
    x, y = Tenon.randn(sizes[1], batch), Tenon.randn(sizes[end], batch)
    compiled = @compile train!(layers, x, y)
    open(`$(ARGS[1]) $(joinpath(@__DIR__, "mlp.py")) $CALLS $batch $sizes`, "r+") do peer
        report("a step of an MLP of $(join(sizes, '-')) on $batch samples", "JAX",
               () -> best_seconds(() -> compiled(layers, x, y)), () -> (println(peer); parse(Float64, readline(peer))))
    end
end
