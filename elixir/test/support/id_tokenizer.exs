defmodule Tenon.IdTokenizer do
  # Its text is token ids, each after a space, so that Bumblebee's servings run without a vocabulary.
  @behaviour Bumblebee.Tokenizer

  defstruct ids: %{}, special_tokens: %{}

  def config(tokenizer, _opts), do: tokenizer

  @impl true
  def apply(_tokenizer, texts) do
    ids = for text <- texts, do: text |> String.split() |> Enum.map(&String.to_integer/1)
    ids = Nx.tensor(ids, type: :u32)

    %{
      "input_ids" => ids,
      "attention_mask" => Nx.fill(ids, 1),
      "length" => Nx.sum(Nx.fill(ids, 1), axes: [1])
    }
  end

  @impl true
  def decode(tokenizer, [ids | _] = rows) when is_list(ids),
    do: Enum.map(rows, &decode(tokenizer, &1))

  def decode(_tokenizer, ids), do: Enum.map_join(ids, &" #{&1}")

  @impl true
  def token_to_id(tokenizer, token), do: tokenizer.ids[token] || String.to_integer(token)

  @impl true
  def id_to_token(_tokenizer, id), do: "#{id}"

  @impl true
  def special_tokens(tokenizer), do: tokenizer.special_tokens

  @impl true
  def additional_special_tokens(_tokenizer), do: MapSet.new()
end
