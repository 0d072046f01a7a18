defmodule Tenon.DoctestTest do
  # With Nx's evaluator, each op of a `defn` is an eager op of the backend.
  use ExUnit.Case, parameterize: [%{compiler: Tenon}, %{compiler: Nx.Defn.Evaluator}]

  setup %{compiler: compiler} do
    Nx.Defn.default_options(compiler: compiler)
    :ok
  end

  # A doctest compares every digit with Nx.BinaryBackend's, which computes in f64 and rounds once.
  # These functions differ in the last digits, so their examples are compared as numbers.
  rounded = %{
    Nx =>
      [logsumexp: 2] ++
        for(name <- ~w(acos acosh cosh erfc exp expm1 log log1p sinh)a, do: {name, 1}),
    Nx.LinAlg =>
      [cholesky: 1, determinant: 1, least_squares: 3, lu: 1, matrix_power: 2] ++
        [pinv: 2, solve: 2, svd: 2, triangular_solve: 3]
  }

  # LoweringTest checks these in another way. Nx's own erf_inv has only f32's accuracy.
  doctest Nx, except: rounded[Nx] ++ [erf_inv: 1]

  # Some columns have the other sign, as in LAPACK.
  doctest Nx.LinAlg, except: rounded[Nx.LinAlg] ++ [eigh: 2, qr: 2]

  # A singular matrix gives infinities, since a device cannot raise.
  @not_raised "can't solve for singular matrix"

  for {module, functions} <- rounded,
      {:docs_v1, _, _, _, _, _, docs} = Code.fetch_docs(module),
      {{:function, name, arity}, _, _, %{"en" => doc}, _} <- docs,
      {name, arity} in functions,
      {example, i} <- doc |> String.split("\n\n") |> Enum.with_index(),
      example =~ "iex>" and not (example =~ @not_raised) do
    test "nearly #{Exception.format_mfa(module, name, arity)} (#{i})" do
      unquote(example) |> String.split("iex>") |> tl() |> Enum.reduce([], &check_step/2)
    end
  end

  # A step is a line of code, the lines that continue it, and what it should give, if that is shown.
  defp check_step(step, binding) do
    [code | shown] = step |> String.replace(~r/\n *\.\.\.>/, " ") |> String.split("\n", parts: 2)

    case shown |> Enum.join() |> String.trim() do
      "** (ArgumentError) " <> message ->
        assert_raise ArgumentError, message, fn -> Code.eval_string(code, binding) end
        binding

      expected ->
        {found, binding} = Code.eval_string(code, binding)
        if expected != "", do: assert_near(inspect(found), expected)
        binding
    end
  end

  defp float, do: ~r/[-+]?\d+\.\d+(e-?\d+)?/

  # An f64 is within a few roundings, and an f32 within 1e-5 of the tensor's largest element.
  defp assert_near(found, expected) do
    assert outline(found) == outline(expected)
    largest = expected |> floats() |> Enum.map(&abs/1) |> Enum.max(fn -> 0 end)

    for {x, y} <- Enum.zip(floats(found), floats(expected)) do
      assert_in_delta x, y, if(expected =~ "f64", do: 1.0e-15 * abs(y), else: 1.0e-5 * largest)
    end
  end

  defp outline(text), do: text |> String.replace(float(), "x") |> String.split()

  defp floats(text),
    do: for([number | _] <- Regex.scan(float(), text), do: String.to_float(number))
end
