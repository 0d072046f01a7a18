@testset "random numbers" begin
    Tenon.seed!(SEED)
    uniform, normal = Array(Tenon.rand(100, 100)), Array(Tenon.randn(Float64, 10_000))
    @test all(0 .<= uniform .< 1) && abs(sum(uniform) / 10_000 - 0.5) < 0.015
    @test abs(sum(normal) / 10_000) < 0.05 && abs(sum(abs2, normal) / 10_000 - 1) < 0.07
    @test Array(Tenon.rand(100, 100)) != uniform
    Tenon.seed!(SEED)
    @test Array(rand!(Tenon.zeros(100, 100))) == uniform
    @test 400 < count(Tenon.rand(Bool, 1000)) < 600
    x = Tenon.zeros(ComplexF32, 3, 3)
    randn!(view(x, 2, :))
    @test iszero.(Array(x)) == repeat([true, false, true], 1, 3)
end

struct Colour
    red::Float32
    green::Float32
end
Random.rand(rng::AbstractRNG, ::Random.SamplerType{Colour}) = Colour(rand(rng, Float32), rand(rng, Float32) + 1)

@testset "types and collections" begin
    dice = Array(Tenon.rand(1:6, 6000))
    @test all(face -> 880 < count(==(face), dice) < 1120, 1:6) && extrema(dice) == (1, 6)
    @test sort(unique(Array(Tenon.rand(Int8(-128):Int8(127), 9000)))) == -128:127
    @test 0.3 < mean(<(2^61), Array(Tenon.rand(0:3*2^61, 9000))) < 0.37
    @test allunique(Array(Tenon.rand(typemin(Int):typemax(Int), 99)))
    for items in (0.5:0.25:1, [3, 1, 4], (2, 7))
        @test Set(Array(rand!(TenonArray{eltype(items)}(undef, 99), items))) == Set(items)
    end
    @test all(c -> c.red < 1 <= c.green && c.red + 1 != c.green, Array(Tenon.rand(Colour, 99)))
    @test all(0 .<= Array(Tenon.rand(Float16, 9000)) .< 1)
    @test 0.95 < mean(randexp!(Tenon.zeros(9000))) < 1.05
    @test 0.95 < var(Tenon.randn(ComplexF32, 9000)) < 1.05
    @test_throws ArgumentError Tenon.rand(1:0, 3)
    @test_throws MethodError Tenon.randn(Int, 3)
end

@testset "given generators" for make in (Xoshiro, Tenon.RNG)
    draws(rng) = map(Array, (rand!(rng, Tenon.zeros(9)), rand!(rng, Tenon.zeros(9)), randn!(rng, Tenon.zeros(9))))
    @test draws(make(1)) == draws(Random.seed!(make(5), 1)) != draws(make(2))
    @test allunique(draws(make(1)))
    order = Array(shuffle(make(1), TenonArray(1:99)))
    @test isperm(order) && order != 1:99 && order == Array(randperm!(make(1), Tenon.zeros(Int, 99)))
end

@testset "a generator on the device makes arrays there" begin
    rng = Tenon.RNG(1)
    @test rand(rng, Float32, 2, 3) isa TenonMatrix{Float32} && rand(rng, 1:3, 2) isa TenonVector{Int}
    @test randn(rng, 2) isa TenonVector{Float64} && isperm(randperm(rng, 5))
    @test rand(copy(rng), 5) == rand(rng, 5)
end
