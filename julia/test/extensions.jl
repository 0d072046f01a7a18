# Needs AbstractFFTs, Adapt, GPUArraysCore and NNlib on the load path.
using AbstractFFTs, Adapt, GPUArraysCore, NNlib

@testset "Adapt and GPUArraysCore" begin
    moved = adapt(TenonArray, (a=[1 2; 3 4]', range=1:3, diagonal=Diagonal([1.0])))
    @test parent(moved.a) isa TenonMatrix{Int} && moved.range === 1:3 && moved.diagonal.diag isa TenonVector
    @test adapt(Array, moved).a == [1 3; 2 4] && adapt(TenonArray{Float32}, [1]) isa TenonVector{Float32}
    @test (@allowscalar moved.a[2]) == 2 == allowscalar(() -> moved.a[2]) == Tenon.allowscalar(() -> moved.a[2])
    @test_throws "scalar indexing" moved.a[2]
end

@testset "AbstractFFTs" begin
    a = randn(Float32, 6, 5)
    x = TenonArray(a)
    @test fft(x) ≈ Tenon.fft(x) && ifft(fft(x, 2), 2) ≈ a && bfft(fft(x')) ≈ 30a'
    plan = plan_rfft(x)
    @test plan * x ≈ Tenon.rfft(x) && plan \ (plan * x) ≈ a && irfft(rfft(x, 2), 5, 2) ≈ a
    @test Array(fftshift(x)) == fftshift(a) && fft(x) isa TenonMatrix{ComplexF32}
    @test (@compile (v -> plan \ (2 .* (plan * v)))(x))(x) ≈ 2a
    @test_throws DimensionMismatch plan * x'
end

# TestUtils takes half of a spectrum to the host, and plans its inverse from that Array.
AbstractFFTs.plan_brfft(x::Array, n::Integer, region; options...) = plan_brfft(TenonArray(x), n, region; options...)

@testset "AbstractFFTs' TestUtils" begin
    AbstractFFTs.TestUtils.test_complex_ffts(TenonArray)
    AbstractFFTs.TestUtils.test_real_ffts(TenonArray)
end

@testset "convolutions, $options" for (shape, window, options) in (
    ((9, 4, 2), (3, 4, 5), (;)), ((8, 7, 4, 2), (3, 2, 2, 6), (stride=(2, 3), padding=(1, 0, 2, 1), groups=2)),
    ((9, 8, 3, 1), (3, 3, 3, 2), (dilation=2, flipkernel=true)),
    ((5, 4, 6, 2, 2), (2, 3, 2, 2, 3), (stride=2, padding=1)))
    a, w = randn(Float32, shape), randn(Float32, window)
    dims = DenseConvDims(a, w; options...)
    @test nearly_agrees((x, f) -> (y = conv(x, f, dims); (y, ∇conv_data(y, f, dims), ∇conv_filter(x, y, dims))), a, w)
end

@testset "pooling, $options" for options in ((;), (stride=(1, 2), padding=1))
    a = randn(Float32, 7, 8, 3, 2)
    dims = PoolDims(a, (2, 3); options...)
    @test nearly_agrees(x -> (y = maxpool(x, dims); (y, ∇maxpool(y, y, x, dims))), a)
    for count_include_pad in (true, false)
        @test nearly_agrees(a) do x
            y = meanpool(x, dims; count_include_pad)
            y, ∇meanpool(y, y, x, dims; count_include_pad)
        end
    end
end

@testset "attention and the rest" begin
    q, k = randn(Float32, 8, 5, 2), randn(Float32, 8, 5, 2)
    @test nearly_agrees((x, y) -> dot_product_attention(x, y, y; nheads=2, mask=make_causal_mask(x)), q, k)
    @test nearly_agrees((x, y) -> (batched_adjoint(x) ⊠ y, x ⊠ y[1:5, :, 1]), q, k)
    @test nearly_agrees(x -> (softmax(x), logsoftmax(x; dims=2), ∇softmax(x, x), logsumexp(x; dims=1)), q)
    attend(x, y) = first(dot_product_attention(x, y, y; nheads=2))
    long = Tenon.randn(32, 64, 2)
    compiled = @compile attend(long, copy(long))
    @test compiled(long, copy(long)) ≈ attend(long, long) && kernels_of(() -> compiled(long, copy(long))) <= 3
    @test agrees(softmax, [Inf, 1])
    @test nearly_agrees(x -> (relu.(x), gelu.(x), sigmoid.(x), softplus.(x), tanh_fast.(x), swish.(x), elu.(x)), q)
    @test nearly_agrees(x -> depthwiseconv(x, x[1:3, 1:2, 1:1] .* x[1:1, 1:1, 1:1] .* reshape(x[1:5], 1, 1, 5)), q)
    @test nearly_agrees((x, i) -> (y = NNlib.gather(x, i); (y, NNlib.scatter!(+, zero(x), y, i))), q[:, :, 1],
                        [1 3; 3 5])
    @test 0.4 < mean(iszero, dropout(Tenon.ones(999), 0.5)) < 0.6
end
