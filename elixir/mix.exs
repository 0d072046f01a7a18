defmodule Tenon.MixProject do
  use Mix.Project

  @library ~w(CMakeLists.txt LICENSE cmake include src)

  def project do
    [
      app: :tenon,
      version: "0.1.0",
      elixir: "~> 1.17",
      description: "An Nx backend and compiler for NVIDIA's and AMD's cards, OpenCL and the CPU",
      compilers: [:elixir_make | Mix.compilers()],
      make_clean: ["clean"],
      make_error_message: "Building Tenon needs make, a C17 compiler and CMake 3.18 or newer.",
      deps: deps(),
      docs: [main: "Tenon", extras: ["notebooks/bumblebee.livemd"]],
      aliases: [
        "hex.build": &with_library("hex.build", &1),
        "hex.publish": &with_library("hex.publish", &1)
      ],
      package: [
        licenses: ["MIT"],
        links: %{},
        files: ~w(Makefile README.md c_src lib mix.exs notebooks vendor)
      ]
    ]
  end

  def application do
    [mod: {Tenon.Application, []}]
  end

  # TENON_DEPS names a folder that has a checkout of each dependency, to use in place of Hex.
  defp deps do
    case System.get_env("TENON_DEPS", "") do
      "" ->
        [
          # Bumblebee asks for an older Nx, and works with this one.
          {:nx, "~> 0.13.1", if(Mix.env() == :test, do: [override: true], else: [])},
          {:elixir_make, "~> 0.9", runtime: false},
          {:bumblebee, "~> 0.7.0", only: :test},
          {:ex_doc, "~> 0.38", only: :dev, runtime: false}
        ]

      folder ->
        for path <- Path.wildcard(Path.join(folder, "*/mix.exs")), path = Path.dirname(path) do
          {String.to_atom(Path.basename(path)), path: path, override: true}
        end
    end
  end

  # A package can hold only what lies under this folder, so the C library's sources are copied in.
  defp with_library(task, args) do
    File.mkdir_p!("vendor")
    Enum.each(@library, &File.cp_r!(Path.join("..", &1), Path.join("vendor", &1)))
    Mix.Task.run(task, args)
  after
    File.rm_rf!("vendor")
  end
end
