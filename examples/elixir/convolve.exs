# Tenon from Elixir. With Tenon installed, in any folder:
#
#     erlang=$(erl -noshell -eval 'io:put_chars(code:root_dir()), halt().')
#     cc -shared -fPIC tenon_nif.c -I"$erlang/usr/include" $(pkg-config --cflags --libs tenon) -o tenon_nif.so
#     elixir convolve.exs
defmodule Tenon do
  @on_load :load

  def load, do: :erlang.load_nif(~c"./tenon_nif", 0)

  @doc """
  Both are `{binary, count, rows, columns}`, in f32. Gives `{:ok, binary}`, with a result for each image and each
  filter, or `{:error, reason, message}`.
  """
  def convolve(_images, _filters), do: :erlang.nif_error(:not_loaded)
end

pack = fn numbers -> for x <- numbers, into: <<>>, do: <<x::float-32-native>> end

show = fn
  {:ok, binary} -> IO.inspect(for(<<x::float-32-native <- binary>>, do: x), limit: :infinity, width: :infinity)
  {:error, reason, message} -> IO.puts("#{reason}: #{message}")
end

image = {pack.(1..9), 1, 3, 3}
filters = {pack.([1, 2, -1, 0.5]), 4, 1, 1}
show.(Tenon.convolve(image, filters))

# This result would take 3.3 TiB. That is an error like any other, and work goes on after it.
ones = &:binary.copy(pack.([1]), &1)
show.(Tenon.convolve({ones.(30_000 * 1000), 1, 30_000, 1000}, {ones.(30_000), 30_000, 1, 1}))
show.(Tenon.convolve(image, {ones.(4), 1, 2, 2}))
