/* AMD's matrix units, WMMA in RDNA 3 and 4 and MFMA in CDNA, behind one picture.
 *
 * A wave's lanes form teams of 16, two in RDNA and four in CDNA. They hold a patch of sums, 16 rows by TN_SPAN
 * columns, in which a lane has 8 neighbours in one row:
 *
 *              columns  0..7     8..15    16..23   24..31
 *     row 0             lane 0   lane 16  lane 32  lane 48
 *     ...
 *     row 15            lane 15  lane 31  lane 47  lane 63
 *
 * An operand is a line along K for each row or column. Its fragment is 16 lines by TN_STEP elements, of which
 * a lane has one chunk of 16 bytes, laid out as above. So a patch of 16-bit numbers is a fragment for the next matmul.
 *
 * The instructions make blocks of 16 by 16 in which a lane has part of a column, so they are given the columns' operand
 * first. How they share out the rest is undone by the order in which lanes read the columns' lines.
 *
 * Given: TN_BF16, TN_F16, TN_F32 and TN_F64, one of which is set; tn_element; tn_epilogue, at most 8 wide. */

#define TN_RDNA3 (TN_HIP >> 8 == 0x11)
#define TN_RDNA4 (TN_HIP >> 8 == 0x12)

enum {
  TN_TEAMS = TN_WAVE_THREADS / 16,
  TN_SPAN = 8 * TN_TEAMS,
  TN_BLOCKS = TN_SPAN / 16,      /* in a patch */
  TN_BLOCK_SUMS = 8 / TN_BLOCKS, /* of a lane */
  TN_CHUNK = 16 / sizeof(tn_element),
  TN_STEP = TN_CHUNK * TN_TEAMS,
};

template <typename type, int count>
using tn_lanes = type __attribute__((ext_vector_type(count)));
typedef tn_lanes<tn_element, TN_CHUNK> tn_chunk;
typedef tn_lanes<tn_sum, TN_BLOCK_SUMS> tn_block;

struct tn_patch {
  tn_block blocks[TN_BLOCKS];

  TN_METHOD tn_sum at(int i) const { return blocks[i / TN_BLOCK_SUMS][i % TN_BLOCK_SUMS]; }
  TN_METHOD void set(int i, tn_sum x) { blocks[i / TN_BLOCK_SUMS][i % TN_BLOCK_SUMS] = x; }
};

TN_DEVICE int tn_wave() { return __builtin_amdgcn_readfirstlane((tn_u32)TN_THREAD / TN_WAVE_THREADS); }
TN_DEVICE int tn_team() { return (tn_u32)TN_THREAD / 16 % TN_TEAMS; }
TN_DEVICE int tn_lane_row() { return (tn_u32)TN_THREAD % 16; }

/* The column whose line this lane reads for a block. Most instructions give each team a run of their results, but
 * some deal them out one at a time. */
TN_DEVICE int tn_lane_col(int block) {
  const tn_u32 result = tn_lane_row();
  const bool is_dealt = TN_RDNA3 || TN_F64;
  const tn_u32 team = is_dealt ? result % TN_TEAMS : result / TN_BLOCK_SUMS;
  return 8 * team + TN_BLOCK_SUMS * block + (is_dealt ? result / TN_TEAMS : result % TN_BLOCK_SUMS);
}

/* ---- Fragments ---- */

#if TN_RDNA3
/* Here each lane needs both teams' chunks. */
struct tn_fragment {
  tn_chunk low, high;
};

TN_DEVICE tn_fragment tn_fragment_read(const tn_element *line) {
  return {((const tn_chunk *)line)[0], ((const tn_chunk *)line)[1]};
}

TN_DEVICE tn_fragment tn_fragment_from_chunk(tn_chunk own) {
  auto words = __builtin_bit_cast(tn_lanes<tn_u32, 4>, own);
  TN_UNROLL for (int i = 0; i < 4; i++) {
    words[i] = __builtin_amdgcn_permlanex16(words[i], words[i], 0x76543210, 0xFEDCBA98, false, false);
  }
  const tn_chunk other = __builtin_bit_cast(tn_chunk, words);
  return {tn_team() == 0 ? own : other, tn_team() == 0 ? other : own};
}
#else
typedef tn_chunk tn_fragment;

TN_DEVICE tn_fragment tn_fragment_read(const tn_element *line) { return ((const tn_chunk *)line)[tn_team()]; }
TN_DEVICE tn_fragment tn_fragment_from_chunk(tn_chunk own) { return own; }
#endif

/* The instruction, and what it takes of a fragment. */
#if TN_RDNA3 && TN_F16
#define TN_MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
typedef tn_lanes<_Float16, 16> tn_operand_lanes;
#elif TN_RDNA3
#define TN_MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
typedef tn_lanes<short, 16> tn_operand_lanes;
#elif TN_RDNA4 && TN_F16
#define TN_MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
typedef tn_lanes<_Float16, 8> tn_operand_lanes;
#elif TN_RDNA4
#define TN_MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
typedef tn_lanes<short, 8> tn_operand_lanes;
#elif TN_F16
#define TN_MULTIPLY(...) __builtin_amdgcn_mfma_f32_16x16x16f16(__VA_ARGS__, 0, 0, 0)
typedef tn_lanes<_Float16, 4> tn_operand_lanes;
#elif TN_BF16 && TN_HIP == 0x908
#define TN_MULTIPLY(...) __builtin_amdgcn_mfma_f32_16x16x8bf16(__VA_ARGS__, 0, 0, 0)
typedef tn_lanes<short, 2> tn_operand_lanes;
#elif TN_BF16
#define TN_MULTIPLY(...) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(__VA_ARGS__, 0, 0, 0)
typedef tn_lanes<short, 4> tn_operand_lanes;
#elif TN_F32
#define TN_MULTIPLY(...) __builtin_amdgcn_mfma_f32_16x16x4f32(__VA_ARGS__, 0, 0, 0)
typedef tn_f32 tn_operand_lanes;
#else
#define TN_MULTIPLY(...) __builtin_amdgcn_mfma_f64_16x16x4f64(__VA_ARGS__, 0, 0, 0)
typedef tn_f64 tn_operand_lanes;
#endif

/* Where that takes several instructions they visit K out of order, but alike in both operands. */
TN_DEVICE void tn_multiply(tn_block &sums, tn_fragment rows, tn_fragment cols) {
  constexpr int count = sizeof(tn_fragment) / sizeof(tn_operand_lanes);
  struct factors {
    tn_operand_lanes at[count];
  };
  const auto row_factors = __builtin_bit_cast(factors, rows), col_factors = __builtin_bit_cast(factors, cols);
  TN_UNROLL for (int i = 0; i < count; i++) sums = TN_MULTIPLY(col_factors.at[i], row_factors.at[i], sums);
}

/* ---- The way to the epilogue ---- */

/* The wave's patches start at (`row`, `col`) of a result of `rows` by `cols`. The loops are rolled so that the epilogue
 * is compiled once, and select their sums so that those stay in registers. */
template <int down, int across>
TN_DEVICE void tn_finish_patches(const tn_args &args, const tn_patch (&patches)[down][across], tn_index batch,
                                 tn_index row, tn_index col, tn_index rows, tn_index cols) {
  TN_NO_UNROLL for (tn_u32 turn = 0; turn < down * across; turn++) {
    tn_lanes<tn_sum, 8> own = 0;
    TN_UNROLL for (int p = 0; p < down * across; p++) {
      TN_UNROLL for (int i = 0; i < 8; i++) own[i] = p == turn ? patches[p / across][p % across].at(i) : own[i];
    }
    const int own_row = turn / across * 16 + tn_lane_row(), own_col = turn % across * TN_SPAN + 8 * tn_team();
    TN_NO_UNROLL for (int first = 0; first < 8; first += TN_EPILOGUE_WIDTH) {
      tn_sum run[TN_EPILOGUE_WIDTH];
      TN_UNROLL for (int i = 0; i < TN_EPILOGUE_WIDTH; i++) run[i] = own[first + i];
      if (own_row < rows - row && own_col + first < cols - col) {
        tn_epilogue(&args, batch, row + own_row, col + own_col + first, run);
      }
    }
  }
}
