# Writes the programs of Bumblebee's Whisper and Stable Diffusion servings, for bench/programs.py in
# Tenon's repository. Weights are arguments, so none is downloaded.
#
#     MIX_ENV=test mix run bench/export.exs FOLDER whisper:f16 diffusion:bf16
Code.require_file("../test/support/id_tokenizer.exs", __DIR__)

defmodule Export do
  alias Bumblebee.{Audio, Diffusion, Text}
  alias Tenon.IdTokenizer

  def run([folder | programs]) do
    Nx.default_backend(Tenon.Backend)
    File.mkdir_p!(folder)

    for program <- programs do
      [name, type] = String.split(program, ":")
      {text, arguments} = name |> serving(String.to_atom(type)) |> capture()
      path = Path.join(folder, "#{name}_#{type}")
      File.write!(path <> ".mlir", text)
      File.write!(path <> ".json", Jason.encode!(arguments))
    end
  end

  # large-v3, from 30 seconds of sound to 64 tokens.
  defp serving("whisper", type) do
    whisper =
      model(Audio.Whisper, type,
        architecture: :for_conditional_generation,
        vocab_size: 51_866,
        feature_size: 128,
        hidden_size: 1280,
        encoder_num_blocks: 32,
        decoder_num_blocks: 32,
        encoder_num_attention_heads: 20,
        decoder_num_attention_heads: 20,
        encoder_intermediate_size: 5120,
        decoder_intermediate_size: 5120
      )

    config =
      Bumblebee.configure(Text.GenerationConfig,
        max_new_tokens: 64,
        suppressed_token_ids: [50_257],
        decoder_start_token_id: 50_258,
        eos_token_id: 50_257,
        extra_config: %Text.WhisperGenerationConfig{no_timestamps_token_id: 50_364}
      )

    featurizer = Bumblebee.configure(Audio.WhisperFeaturizer, feature_size: 128)
    opts = [task: nil, compile: [batch_size: 1]]
    Audio.speech_to_text_whisper(whisper, featurizer, %IdTokenizer{}, config, opts)
  end

  # Version 1.5, from a prompt to an image of 512 x 512 in 20 steps.
  defp serving("diffusion", type) do
    clip =
      model(Text.ClipText, type,
        hidden_size: 768,
        num_attention_heads: 12,
        intermediate_size: 3072
      )

    unet = model(Diffusion.UNet2DConditional, type, sample_size: 64, cross_attention_size: 768)

    vae =
      model(Diffusion.VaeKl, type,
        architecture: :decoder,
        sample_size: 512,
        hidden_sizes: [128, 256, 512, 512],
        depth: 2,
        down_block_types: List.duplicate(:down_block, 4),
        up_block_types: List.duplicate(:up_block, 4)
      )

    scheduler =
      Bumblebee.configure(Diffusion.PndmScheduler,
        beta_schedule: :quadratic,
        beta_start: 0.00085,
        beta_end: 0.012,
        timesteps_offset: 1,
        reduce_warmup: true
      )

    opts = [num_steps: 20, compile: [batch_size: 1, sequence_length: 77]]
    Diffusion.StableDiffusion.text_to_image(clip, unet, vae, %IdTokenizer{}, scheduler, opts)
  end

  defp model(module, type, opts) do
    spec = Bumblebee.configure(module, opts)
    model = Bumblebee.build_model(spec, type: type)
    {init, _predict} = Axon.build(model)

    params =
      Nx.Defn.debug_expr_apply(init, [module.input_template(spec), Axon.ModelState.empty()])

    %{model: model, spec: spec, params: Nx.to_template(params)}
  end

  # A serving compiles as it starts. This module stands in for the compiler, and keeps the program.
  defp capture(%Nx.Serving{module: module, arg: arg}) do
    module.init(:inline, arg, [[compiler: __MODULE__]])
  catch
    {:program, program} -> program
  end

  def __compile__(_key, vars, fun, _opts) do
    %{text: text, used: used} = Tenon.Lowering.lower(fun.(vars), [])
    arguments = vars |> Enum.flat_map(&arguments(&1, [])) |> Map.new()
    throw({:program, {text, Enum.map(used, &Map.fetch!(arguments, &1))}})
  end

  defp arguments(%Nx.Tensor{data: %{args: [position]}} = tensor, path) do
    {shape, type} = {Tuple.to_list(tensor.shape), Nx.Type.to_string(tensor.type)}
    [{position, %{name: Enum.join(path, "."), type: type, shape: shape}}]
  end

  defp arguments(%Axon.ModelState{data: data}, path), do: arguments(data, path)

  defp arguments(tuple, path) when is_tuple(tuple),
    do: tuple |> Tuple.to_list() |> Enum.flat_map(&arguments(&1, path))

  defp arguments(map, path),
    do: Enum.flat_map(map, fn {key, value} -> arguments(value, path ++ [key]) end)
end

Export.run(System.argv())
