defmodule Tenon.LoweringTest do
  # What Nx's doctests leave out, against Nx.BinaryBackend.
  use ExUnit.Case, async: true

  import Nx.Testing

  @integers for sign <- [:s, :u], bits <- [2, 4, 8, 16, 32, 64], do: {sign, bits}
  @floats [:f8, :f8_e4m3fn, :bf16, :f16, :f32, :f64, :c64, :c128]

  defp host(data, opts \\ []), do: Nx.tensor(data, [backend: Nx.BinaryBackend] ++ opts)

  defp random(shape) do
    :rand.seed(:exsss, Tuple.product(shape))
    for(_ <- 1..Tuple.product(shape), do: :rand.normal()) |> host() |> Nx.reshape(shape)
  end

  defp on_host(fun, args) do
    Nx.with_default_backend(Nx.BinaryBackend, fn ->
      Nx.Defn.jit_apply(fun, args, compiler: Nx.Defn.Evaluator)
    end)
  end

  # Both eagerly and compiled.
  defp assert_agrees(fun, args, opts \\ [atol: 0, rtol: 0]) do
    expected = Nx.Defn.Composite.flatten_list([on_host(fun, args)])
    eager = apply(fun, Enum.map(args, &Nx.backend_copy(&1, Tenon.Backend)))

    for result <- [eager, apply(Tenon.jit(fun), args)],
        {found, wanted} <- Enum.zip(Nx.Defn.Composite.flatten_list([result]), expected) do
      assert %Tenon.Backend{} = found.data
      assert {found.type, found.shape} == {wanted.type, wanted.shape}
      close = &Nx.all_close(&1, &2, [equal_nan: true] ++ opts)

      assert on_host(close, [Nx.backend_copy(found, Nx.BinaryBackend), wanted])
             |> Nx.to_flat_list()
             |> Enum.all?(&(&1 == 1)),
             "expected #{inspect(wanted)}, got: #{inspect(found)}"
    end
  end

  test "every type is held, computed on and converted" do
    for type <- @integers ++ @floats do
      x = host([0, 1, 1], type: type)
      assert x |> Nx.backend_copy(Tenon.Backend) |> Nx.to_binary() == Nx.to_binary(x)
      assert_agrees(&{Nx.multiply(&1, &1), Nx.as_type(&1, :f32), Nx.reverse(&1)}, [x])
    end

    assert_agrees(&Nx.as_type(&1, :s32), [host([-8, -1, 7], type: :s4)])
  end

  test "erf undoes erf_inv in f64" do
    x = Nx.f64([0.1, 0.5, 0.9])
    assert_all_close(x |> Nx.erf_inv() |> Nx.erf(), x, atol: 0, rtol: 1.0e-15)
  end

  test "a u64 compares exactly with a signed number" do
    {x, y} = {host([2 ** 64 - 1, 0, 5], type: :u64), host([-1, -1, 5], type: :s64)}

    for name <- ~w(equal not_equal less less_equal greater greater_equal)a do
      assert_agrees(&{apply(Nx, name, [&1, &2]), apply(Nx, name, [&2, &1])}, [x, y])
    end
  end

  test "a NaN of either sign sorts last" do
    x =
      Nx.from_binary(<<0xFFC00000::32-native, 1.0::float-32-native, 0xFF800000::32-native>>, :f32)

    assert Nx.to_list(Nx.argsort(x)) == [2, 1, 0]
    assert x |> Nx.top_k(k: 2) |> elem(1) |> Nx.to_list() == [0, 1]
  end

  test "a window's function need not be associative" do
    opts = [padding: [{1, 0}, {1, 2}], strides: [2, 1], window_dilations: [1, 2]]
    fold = fn x, acc -> acc |> Nx.multiply(3) |> Nx.add(x) end

    assert_agrees(&Nx.window_reduce(&1, 1, {2, 3}, opts, fold), [
      Nx.iota({5, 6}, backend: Nx.BinaryBackend)
    ])
  end

  test "a convolution in any layout" do
    opts = [
      strides: [2, 1],
      padding: [{1, 0}, {0, 2}],
      kernel_dilation: [1, 2],
      feature_group_size: 2,
      input_permutation: [0, 3, 1, 2],
      kernel_permutation: [3, 2, 0, 1],
      output_permutation: [1, 3, 0, 2]
    ]

    assert_agrees(&Nx.conv(&1, &2, opts), [random({2, 5, 6, 4}), random({3, 2, 2, 6})],
      atol: 1.0e-5,
      rtol: 0
    )
  end

  describe "linear algebra" do
    @close [atol: 1.0e-4, rtol: 1.0e-4]

    defp times(a, b), do: Nx.dot(a, [2], [0], b, [1], [0])
    defp definite(a), do: on_host(&Nx.add(times(&1, Nx.LinAlg.adjoint(&1)), Nx.eye(4)), [a])

    test "what has one answer agrees with Nx's" do
      {a, b} = {definite(random({2, 4, 4})), random({2, 4})}

      for fun <- [
            &Nx.LinAlg.cholesky/1,
            &Nx.LinAlg.determinant/1,
            &Nx.LinAlg.matrix_power(&1, -2)
          ] do
        assert_agrees(fun, [a], @close)
      end

      assert_agrees(&Nx.LinAlg.lu/1, [random({2, 5, 5})], @close)
      assert_agrees(&Nx.LinAlg.solve/2, [a, b], @close)

      for lower <- [true, false], left <- [true, false], transform <- [:none, :transpose] do
        opts = [lower: lower, left_side: left, transform_a: transform]
        assert_agrees(&Nx.LinAlg.triangular_solve(&1, &2, opts), [a, random({2, 4, 4})], @close)
      end

      a = random({5, 3})
      {x, y} = {host([1.0, -2.0, 0.5]), on_host(&Nx.dot(&1, Nx.tensor([1.0, -2.0, 0.5])), [a])}
      assert_all_close(Nx.LinAlg.least_squares(a, y), x, @close)
    end

    test "QR, eigh and the SVD give their matrix back" do
      for shape <- [{2, 5, 3}, {2, 3, 5}], mode <- [:reduced, :complete] do
        a = Nx.backend_copy(random(shape), Tenon.Backend)
        {q, r} = Nx.LinAlg.qr(a, mode: mode)
        assert_all_close(times(q, r), a, @close)
        assert_equal(Nx.triu(r), r)
        gram = times(Nx.LinAlg.adjoint(q), q)
        assert_all_close(gram, Nx.eye(gram.shape), @close)
      end

      a = Nx.backend_copy(Nx.subtract(definite(random({2, 4, 4})), 3), Tenon.Backend)
      {values, vectors} = Nx.LinAlg.eigh(a)
      assert_all_close(times(a, vectors), Nx.multiply(vectors, Nx.new_axis(values, 1)), @close)
      assert_equal(Nx.abs(values), Nx.sort(Nx.abs(values), axis: 1, direction: :desc))

      {u, s, vt} = Nx.LinAlg.svd(a)
      assert_all_close(times(Nx.multiply(u, Nx.new_axis(s, 1)), vt), a, atol: 1.0e-3)
    end

    test "the pseudo-inverse of a singular matrix" do
      a = Nx.outer(Nx.f32([1, 2, 3]), Nx.f32([0.3, -1.7, 0.9, 2.2]))
      assert_all_close(a |> Nx.dot(Nx.LinAlg.pinv(a)) |> Nx.dot(a), a, @close)
    end
  end
end
