Code.require_file("support/id_tokenizer.exs", __DIR__)

defmodule Tenon.ModelsTest do
  # Bumblebee's servings. The expected answers are those of transformers 4.57 on PyTorch 2.9.1.
  use ExUnit.Case

  import Nx.Testing

  alias Bumblebee.Diffusion
  alias Tenon.IdTokenizer

  @moduletag models: true, timeout: :infinity
  @compiled [defn_options: [compiler: Tenon, precision: :highest]]

  setup_all do: Application.put_env(:bumblebee, :progress_bar_enabled, false)

  # TENON_MODELS names a folder that has each model under its name, in place of the hub.
  defp load(kind, name) do
    folder = System.get_env("TENON_MODELS")
    repository = if folder, do: {:local, Path.join(folder, name)}, else: {:hf, name}
    {:ok, loaded} = apply(Bumblebee, kind, [repository])
    loaded
  end

  test "BERT fills a mask" do
    tokenizer = %IdTokenizer{special_tokens: %{mask: "103"}}
    bert = load(:load_model, "google-bert/bert-base-uncased")

    # The safetensors file has one copy of these tied weights.
    embeddings = bert.params.data["embedder.token_embedding"]["kernel"]
    bert = put_in(bert.params.data["language_modeling_head.output"]["kernel"], embeddings)
    serving = Bumblebee.Text.fill_mask(bert, tokenizer, [top_k: 3] ++ @compiled)

    # "The capital of France is [MASK]." gives paris, lille and lyon.
    %{predictions: found} =
      Nx.Serving.run(serving, "101 1996 3007 1997 2605 2003 [MASK] 1012 102")

    assert Enum.map(found, & &1.token) == ~w(3000 22479 10241)

    assert_all_close(
      Nx.f32(Enum.map(found, & &1.score)),
      Nx.f32([0.4167885, 0.0714166, 0.0633928]),
      atol: 1.0e-5
    )
  end

  test "ResNet classifies" do
    %{model: model, params: params, spec: spec} = load(:load_model, "microsoft/resnet-50")
    [y, x, channel] = for axis <- 1..3, do: Nx.iota({1, 224, 224, 3}, axis: axis)
    phase = Nx.add(Nx.multiply(x, Nx.add(channel, 1)), Nx.divide(Nx.pow(y, 2), 64))

    %{logits: logits} =
      Axon.predict(model, params, Nx.sin(Nx.divide(phase, 8)), @compiled[:defn_options])

    {scores, classes} = Nx.top_k(logits[0], k: 3)
    assert Nx.to_list(classes) == [506, 794, 117]
    assert spec.id_to_label[506] =~ "spiral"
    assert_all_close(scores, Nx.f32([2.6194434, -3.8266222, -4.2653508]), atol: 1.0e-3)
  end

  test "GPT-2 streams what it generates" do
    name = "openai-community/gpt2"
    config = Bumblebee.configure(load(:load_generation_config, name), max_new_tokens: 12)

    serving =
      Bumblebee.Text.generation(
        load(:load_model, name),
        %IdTokenizer{},
        config,
        [stream: true] ++ @compiled
      )

    # "Elixir is a language that" "is used to create and manipulate data. It is a language"
    chunks = serving |> Nx.Serving.run("9527 32345 318 257 3303 326") |> Enum.to_list()
    assert length(chunks) > 10
    assert Enum.join(chunks) == " 318 973 284 2251 290 18510 1366 13 632 318 257 3303"
  end

  test "Whisper transcribes" do
    {wave, 0} =
      System.cmd("espeak-ng", [
        "-v",
        "en-us",
        "--stdout",
        "Good morning, this is a test."
      ])

    <<_header::binary-44, samples::binary>> = wave
    samples = samples |> Nx.from_binary(:s16) |> Nx.divide(32_768)

    count = div(Nx.size(samples) * 16_000, 22_050)
    sound = samples |> Nx.rfft() |> Nx.slice([0], [div(count, 2) + 1]) |> Nx.irfft(length: count)

    name = "openai/whisper-tiny"

    tokenizer = %IdTokenizer{
      ids: %{"<|notimestamps|>" => 50_363},
      special_tokens: %{eos: "50257"}
    }

    serving =
      Bumblebee.Audio.speech_to_text_whisper(
        load(:load_model, name),
        load(:load_featurizer, name),
        tokenizer,
        Bumblebee.configure(load(:load_generation_config, name), max_new_tokens: 30),
        [language: "en"] ++ @compiled
      )

    # "Good morning, this is a test"
    assert %{chunks: [%{text: text}]} = Nx.Serving.run(serving, sound)
    assert text =~ "2205 2446 11 341 307 257 1500"
  end

  defp random_model(module, opts) do
    spec = Bumblebee.configure(module, opts)
    model = Bumblebee.build_model(spec)
    {init, _predict} = Axon.build(model, seed: 1, compiler: Tenon)
    params = init.(module.input_template(spec), Axon.ModelState.empty())
    %{model: model, spec: spec, params: Nx.backend_transfer(params)}
  end

  test "Stable Diffusion, with small random weights, agrees with Nx's own evaluator" do
    clip =
      random_model(Bumblebee.Text.ClipText,
        vocab_size: 16,
        hidden_size: 8,
        intermediate_size: 8,
        num_blocks: 1,
        num_attention_heads: 2
      )

    unet =
      random_model(Diffusion.UNet2DConditional,
        sample_size: 4,
        hidden_sizes: [32, 32],
        depth: 1,
        down_block_types: [:cross_attention_down_block, :down_block],
        up_block_types: [:up_block, :cross_attention_up_block],
        num_attention_heads: 2,
        cross_attention_size: 8
      )

    vae =
      random_model(Diffusion.VaeKl,
        architecture: :decoder,
        sample_size: 8,
        hidden_sizes: [32, 32],
        down_block_types: [:down_block, :down_block],
        up_block_types: [:up_block, :up_block]
      )

    scheduler = Bumblebee.configure(Diffusion.PndmScheduler, reduce_warmup: true)

    draw = fn defn_options ->
      opts = [num_steps: 2, defn_options: defn_options]

      serving =
        Diffusion.StableDiffusion.text_to_image(clip, unet, vae, %IdTokenizer{}, scheduler, opts)

      %{results: [%{image: image}]} =
        Nx.Serving.run(serving, %{prompt: "1 5 9", negative_prompt: "1 2 2", seed: 7})

      Nx.as_type(image, :s32)
    end

    found = draw.(@compiled[:defn_options])
    Nx.default_backend(Nx.BinaryBackend)
    Nx.Defn.default_options(compiler: Nx.Defn.Evaluator)
    expected = draw.(compiler: Nx.Defn.Evaluator)
    assert expected |> Nx.to_flat_list() |> Enum.uniq() |> length() > 20
    assert_all_close(Nx.backend_transfer(found), expected, atol: 1, rtol: 0)
  end
end
