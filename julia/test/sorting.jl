@testset "orders" begin
    a = [randn(Float32, 20); NaN32; -NaN32; 0; -0.0f0; Inf32; -Inf32; 0]
    @test agrees(x -> (sort(x), sortperm(x), sort(x; rev=true), sortperm(x; rev=true)), a)
    @test agrees(x -> (sort(x; by=abs), sortperm(x; by=v -> (v > 0, -v), order=Base.Reverse)), small(Int8, 40))
    @test agrees(x -> sortperm(x; lt=(p, q) -> p % 3 > q % 3), rand(1:99, 40))
    @test agrees(x -> sort(x; by=reim), small(ComplexF32, 20))
    @test agrees(x -> sort(x; by=v -> v > 0.5), rand(9))
    @test agrees(sort, rand('a':'z', 9))
    @test agrees(sortperm, rand(Float32, 40_000))
    @test agrees(x -> (sort(x), sortperm(x)), Float32[])
end

@testset "dimensions and views" begin
    a = small(Float32, 5, 4, 3)
    @test agrees(x -> (sort(x; dims=2), sortperm(x; dims=3), sort!(x; dims=1)), a)
    @test agrees(x -> (sort!(view(x, 2, :, 1)); x), a)
    @test agrees(x -> sortperm!(similar(x, Int32), x), a[:, 1, 1])
    @test_throws UndefKeywordError sort(TenonArray(a))
    @test_throws ArgumentError sort(TenonArray(a); dims=4)
end

@testset "what is built on it" begin
    a = small(Float32, 30)
    @test agrees(x -> (issorted(x), issorted(sort(x)), issorted(sort(x; by=abs, rev=true); by=abs, rev=true)), a)
    @test agrees(x -> (partialsort(x, 3), partialsort(x, 2:4; rev=true), partialsortperm(x, 1:3)), a)
    @test agrees(x -> (searchsortedfirst(x, 1), searchsortedlast(x, 1), last(searchsorted(x, 0))), sort(a))
    @test agrees(x -> (unique(x), allunique(x)), a)
    @test agrees(p -> (invperm(p), isperm(p), isperm(p .+ 1), permute!(2p, p)), randperm(9))
end
