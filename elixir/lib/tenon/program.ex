defmodule Tenon.Program do
  @moduledoc false
  # An expression compiled for a device. Eager ops and `defn` functions are both run as these.

  alias Nx.Defn.Composite
  alias Tenon.{Backend, Callback, Lowering}
  alias Tenon.Native.{Device, Executable}

  @enforce_keys [:executable, :used, :callbacks, :output]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          executable: Executable.t(),
          used: [non_neg_integer],
          callbacks: %{integer => Callback.t()},
          output: Nx.Container.t()
        }

  @doc "The expression that a function gives for arguments like these."
  @spec trace(function, [term]) :: Nx.Container.t()
  def trace(fun, args), do: Nx.Defn.debug_expr_apply(fun, args)

  @spec compile(Nx.Container.t(), Device.t(), keyword) :: t
  def compile(expr, device, opts \\ []) do
    %{text: text, used: used, callbacks: callbacks} = Lowering.lower(expr, opts)

    %__MODULE__{
      executable: Executable.compile(text, device),
      used: used,
      callbacks: callbacks,
      output: Composite.traverse(expr, &%{&1 | data: %Nx.TemplateBackend{}})
    }
  end

  @doc "An argument may be a function that gives the tensor, which is called only if that is used."
  @spec run(t, [Nx.Tensor.t() | (-> Nx.Tensor.t())], map) :: Nx.Container.t()
  def run(%__MODULE__{executable: %{device: device} = executable} = program, args, hooks \\ %{}) do
    args = List.to_tuple(args)
    arguments = for i <- program.used, do: args |> elem(i) |> force() |> Backend.argument(device)

    buffers =
      if program.callbacks == %{} do
        Executable.run(executable, arguments)
      else
        Callback.run(executable, arguments, program.callbacks, hooks)
      end

    {output, []} =
      Composite.traverse(program.output, buffers, fn template, [buffer | rest] ->
        {%{template | data: %Backend{state: buffer, device: device}}, rest}
      end)

    output
  end

  defp force(fun) when is_function(fun, 0), do: fun.()
  defp force(tensor), do: tensor
end
