@testset "moments of $T" for T in (Float32, Int, ComplexF64)
    a = T <: Integer ? rand(1:99, 7, 3) : rand(T, 7, 3)
    @test nearly_agrees(x -> (mean(x), mean(abs2, x), mean(x; dims=2), var(x), std(x; dims=1, corrected=false)), a)
    @test nearly_agrees(x -> (cov(x), cov(x, x[:, 1]), cor(x; dims=2), cor(x, 2x), cor(x[:, 1], x[:, 2])), a)
end

@testset "given means, and views" begin
    a = rand(Float32, 6, 4)
    @test nearly_agrees(x -> (varm(x, 0.5f0), std(x'; mean=mean(x'; dims=2), dims=2), mean!(similar(x, 6), x)), a)
    @test agrees(mean, Float32[])
end

@testset "medians and quantiles" begin
    a = rand(Float32, 6, 5, 2)
    @test agrees(x -> (median(x), median(x; dims=2), median(x; dims=(1, 3)), median(x[1:5])), a)
    @test agrees(median, [1, NaN, 3])
    @test agrees(median, [1, 8, 3, 2])
    @test nearly_agrees(x -> (quantile(x, 0.3), quantile(x, [0, 0.5, 1]), quantile(x, (0.1, 0.9); alpha=0.5)), a[:])
    @test_throws ArgumentError quantile(TenonArray([1, NaN]), 0.5)
    @test_throws ArgumentError median(Tenon.zeros(0))
end
