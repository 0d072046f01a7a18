# What a cached eager op costs, and how well a 1 ms timer keeps time while a hundred processes share
# the device: mix run bench/latency.exs
defmodule Latency do
  def run do
    Nx.global_default_backend(Tenon.Backend)
    x = Nx.iota({64}, type: :f32)
    report_op("x + x", fn -> Nx.add(x, x) end)
    report_op("2 * x", fn -> Nx.multiply(x, 2) end)

    report_ticks("idle")
    matrix = Nx.iota({256, 256}, type: :f32)
    work = fn -> matrix |> Nx.dot(matrix) |> Nx.sum() |> Nx.to_number() end
    for _ <- 1..100, do: spawn_link(fn -> work |> Stream.repeatedly() |> Stream.run() end)
    report_ticks("a hundred processes")
  end

  defp report_op(name, op) do
    batch = fn -> 1..200 |> Enum.reduce(nil, fn _, _ -> op.() end) |> Nx.to_binary() end
    times = Enum.sort(for _ <- 1..501, do: elem(:timer.tc(batch), 0) / 200)
    IO.puts("#{name}: least #{hd(times)} us, median #{Enum.at(times, 250)} us")
  end

  defp report_ticks(name) do
    ticks = Enum.sort(for _ <- 1..1000, do: elem(:timer.tc(Process, :sleep, [1]), 0))
    IO.puts("sleep(1), #{name}: median #{Enum.at(ticks, 500)} us, 99% #{Enum.at(ticks, 990)} us")
  end
end

Latency.run()
