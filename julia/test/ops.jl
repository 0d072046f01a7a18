@testset "products" begin
    @test nearly_agrees(mul!, fill(NaN, 100), rand(100, 100), rand(100))
    @test nearly_agrees(mul!, fill(NaN, 10, 10), rand(10, 10), rand(10, 10))
    @test agrees(mul!, fill(NaN, 100), small(Float64, 100, 100), small(Float64, 100); by=(==))
    @test agrees(mul!, fill(NaN, 10, 10), small(Float64, 10, 10), small(Float64, 10, 10); by=(==))
    for T in (Float32, ComplexF64), (f, g) in ((identity, adjoint), (transpose, identity), (adjoint, transpose))
        a, b = collect(f(small(T, 5, 7))), collect(g(small(T, 7, 3)))
        @test agrees((x, y) -> f(x) * g(y), a, b; by=(==))
        @test agrees((z, x, y) -> mul!(z, f(x), g(y), 2, -1), small(T, 5, 3), a, b; by=(==))
    end
    a, v = small(ComplexF32, 6, 6), small(ComplexF32, 6)
    @test agrees((x, y) -> (x' * y, y' * x, y' * y, transpose(y) * y, y * y', y' * x * y, x^3), a, v; by=(==))
    @test agrees(x -> view(x, 5:-2:1, 2:4) * view(x, [1, 6, 2], 3), a; by=(==))
    @test agrees((z, x) -> (mul!(view(z, 2:3, 1:2:5)', view(x, 1:3, :), view(x, :, 1:2), im, true); z), a, a; by=(==))
    @test agrees(x -> (mul!(view(x, :, 1), view(x, :, 2:3), view(x, 1:2, 4)); x), a; by=(==))
    for (A, B) in ((Int32, Int32), (Bool, Bool), (Float32, Float64), (Int64, Float32), (Float16, Float16),
                   (Float32, ComplexF32), (Complex{Int16}, Complex{Int16}), (ComplexF16, Float16))
        @test agrees(*, small(A, 4, 3), small(B, 3, 2); by=(==))
    end
    @test agrees(*, rand(Int, 3, 3), rand(Int, 3, 3))
    @test agrees(*, zeros(3, 0), zeros(0, 2))
    @test_throws DimensionMismatch Tenon.zeros(2, 3) * Tenon.zeros(2, 3)
end

@testset "vectors" begin
    a, b = randn(ComplexF32, 4, 4), randn(ComplexF32, 4, 4)
    @test nearly_agrees((x, y) -> (dot(x, y), tr(x), x ≈ y, x ≈ x), a, b)
    @test nearly_agrees(x -> map(p -> norm(x, p), (0, 1, 2, 3, Inf, -Inf)), a)
    for v in ([3.0f30, 4.0f30], [3.0f-44, 0], [1.0f38im, 3.0f38], [1, Inf], [NaN, Inf], [0.0, -0.0], Float16[300, 400])
        @test nearly_agrees(x -> (norm(x), norm(x, 3), norm(x, Inf)), v)
    end
    @test nearly_agrees((x, y) -> rmul!(axpby!(2, x, 3, axpy!(im, x, y)), 2), a, b)
    @test nearly_agrees(normalize, rand(5))
    @test nearly_agrees(x -> (opnorm(x, 1), opnorm(x, Inf)), a)
    @test nearly_agrees((x, y) -> (rotate!(x, y, 0.6, 0.8im)..., cross(x, y), dot(x, x * y', y)), a[1:3], b[1:3])
    @test TenonArray(a) ≈ a && a == TenonArray(a) && dot(a, TenonArray(b)) ≈ dot(a, b)
end

# By the definition.
function dft(a, dims)
    for dim in dims
        n = size(a, dim)
        a = mapslices(v -> [cispi(-2j * k / n) for j in 0:n-1, k in 0:n-1] * v, a; dims=dim)
    end
    return a
end

@testset "FFTs" for (T, shape, dims) in ((Float32, (16,), 1), (Float64, (12, 5), 1), (Float32, (3, 7, 2), 2),
                                         (Float64, (4, 3, 6), (3, 1)), (Float32, (2, 3, 4, 5), 1:4))
    a, signal, halved = randn(Complex{T}, shape), randn(T, shape), first(dims)
    x = TenonArray(a)
    @test Array(Tenon.fft(x, dims)) ≈ dft(a, dims)
    @test Array(Tenon.ifft(Tenon.fft(x, dims), dims)) ≈ a
    @test Tenon.fft!(x, dims) === x && Array(x) ≈ dft(a, dims)
    @test Array(Tenon.ifft!(x, dims)) ≈ a
    spectrum = Tenon.rfft(TenonArray(signal), dims)
    @test Array(spectrum) ≈ selectdim(dft(signal, dims), halved, 1:shape[halved]÷2+1)
    @test Array(Tenon.irfft(spectrum, shape[halved], dims)) ≈ signal
end

@testset "FFTs of views, and mistakes" begin
    a = randn(ComplexF32, 8, 3)
    x = TenonArray(a)
    Tenon.fft!(view(x, :, 2))
    @test Array(x) ≈ [a[:, 1] dft(a[:, 2], 1) a[:, 3]]
    @test Array(Tenon.fft(TenonArray([1, 2, 3]))) ≈ dft([1, 2, 3], 1)
    @test_throws ArgumentError Tenon.fft(x, 3)
    @test_throws ArgumentError Tenon.fft!(Tenon.zeros(4))
    @test_throws DimensionMismatch Tenon.irfft(x, 8)
end
