# Needs TENON_MEMORY_LIMIT=16M and TENON_DEVICE_COUNT=2.
const LIMIT = Tenon.device_info().limit_bytes
@test LIMIT == 16 << 20

@testset "dropped results are collected, not spilled" begin
    x = Tenon.ones(1 << 16)
    most_spilled = 0
    for i in 1:10_000
        x .+ i
        most_spilled = max(most_spilled, Tenon.device_info().spilled_bytes)
    end
    Tenon.synchronize()
    @test most_spilled == Tenon.device_info().spilled_bytes == 0
end

@noinline function hold_and_check(count, length)
    held = [TenonArray(Int32(1):Int32(length)) .+ Int32(i) for i in 1:count]
    foreach(x -> x .*= Int32(3), held)
    @test Tenon.device_info().spilled_bytes >= 7LIMIT
    @test all(i -> Array(held[i]) == 3 .* ((1:length) .+ i), 1:count)
end

@testset "eight times the limit is held, and then collected though it is old" begin
    hold_and_check(64, LIMIT ÷ 8 ÷ sizeof(Int32))
    @test sum(Tenon.ones(LIMIT ÷ 8)) == LIMIT ÷ 8
    @test Tenon.device_info().spilled_bytes == 0
end

@noinline function call_on_held(count, length)
    wave(x, y) = sin.(x) .+ y
    pairs = [(randn(length), randn(length)) for _ in 1:count]
    held = [map(TenonArray, pair) for pair in pairs]
    compiled = @compile wave(held[1][1], held[1][2])
    @test Tenon.device_info().spilled_bytes >= 7LIMIT
    @test all(i -> Array(compiled(held[i]...)) ≈ wave(pairs[i]...), 1:count)
end

@testset "a compiled function takes arrays that have spilled" begin
    call_on_held(64, LIMIT ÷ 16 ÷ sizeof(Float64))
    GC.gc()
end

@testset "running out is an error that loses nothing" begin
    x = TenonArray(1:2048)
    @test_throws Tenon.TenonError x .* x'
    @test Array(x) == 1:2048
end

@testset "devices" begin
    x = TenonArray([1, 2])
    y = fetch(Threads.@spawn (Tenon.device!(1); TenonArray(x)))
    @test (Tenon.device(), Tenon.device(y), Tenon.device(y .+ 1), Tenon.device(y[[2]])) == (0, 1, 1, 1)
    @test Array(copyto!(x, y .+ 1)) == [2, 3]
    @test_throws "devices 0 and 1" x .+ y
    @test_throws ArgumentError Tenon.device!(2)
end
