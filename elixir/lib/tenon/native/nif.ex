defmodule Tenon.Native.NIF do
  @moduledoc false
  # The functions of c_src/. They raise `Tenon.Error`. Nothing under `Tenon.Native` needs Nx.
  #
  # One that takes `may_ask?` needs memory, and may return `{:collect, bytes}` and do nothing.
  # One that takes a `tag` answers with messages, which c_src/request.c describes.

  @on_load :load

  defp load do
    :tenon |> :code.priv_dir() |> :filename.join(~c"tenon_nif") |> :erlang.load_nif(0)
  end

  def open(_settings), do: :erlang.nif_error(:undef)
  def describe(_device), do: :erlang.nif_error(:undef)

  # Frees what has been collected, and says whether the device is still `:tight`, or `:roomy`.
  def settle(_device, _needed_bytes), do: :erlang.nif_error(:undef)
  def sweep, do: :erlang.nif_error(:undef)
  def deallocate(_buffer), do: :erlang.nif_error(:undef)

  def upload(_device, _type, _data, _may_ask?), do: :erlang.nif_error(:undef)
  def download(_buffer, _tag), do: :erlang.nif_error(:undef)
  def clone(_buffer, _device, _may_ask?), do: :erlang.nif_error(:undef)

  def builder, do: :erlang.nif_error(:undef)
  def parameter(_builder, _type), do: :erlang.nif_error(:undef)
  def constant(_builder, _type, _data), do: :erlang.nif_error(:undef)

  # `results` is their types, or else how many there are.
  def op(_builder, _name, _operands, _attributes, _regions, _results),
    do: :erlang.nif_error(:undef)

  def finish(_builder, _results), do: :erlang.nif_error(:undef)

  def compile(_device, _text), do: :erlang.nif_error(:undef)

  # Returns `{buffers, request}`. A program without callbacks has `nil` for the tag and the request.
  def execute(_executable, _arguments, _tag, _may_ask?), do: :erlang.nif_error(:undef)
  def reply(_request, _data), do: :erlang.nif_error(:undef)
  def cancel(_request), do: :erlang.nif_error(:undef)
end
