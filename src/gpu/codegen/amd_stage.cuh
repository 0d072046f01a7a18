/* Part of an operand on its way to AMD's matrix units: a group fetches it into registers, stashes it in shared memory
 * once that is free, and reads fragments from there. Shared memory always holds lines along K, so an operand
 * that lies the other way is transposed as it is stashed. It follows amd_matrix.cuh.
 *
 * Given: TN_THREADS. */

/* `lines` rows or columns, a multiple of 16, by `k` elements. */
template <int lines, int k, bool k_major>
struct tn_stage {
  /* Eight lanes read together, from eight neighbouring lines or from four of each of two such groups. Padding a line by
   * one chunk and a group by four puts them in different banks. */
  static constexpr TN_METHOD int offset(int line) { return line * (k + TN_CHUNK) + (tn_u32)line / 8 * 4 * TN_CHUNK; }
  struct __attribute__((aligned(16))) memory {
    tn_element at[lines * (k + TN_CHUNK) + lines / 2 * TN_CHUNK];
  };

  /* A thread moves a piece in each turn. That is one chunk, or as many as make whole words when they are transposed. */
  static constexpr int piece_chunks = k_major || sizeof(tn_element) > 2 ? 1 : 2;
  static constexpr int pieces = lines * k / TN_CHUNK / piece_chunks;
  static constexpr int turns = (pieces + TN_THREADS - 1) / TN_THREADS;

  struct piece {
    int line, element;
    bool exists;
  };

  /* Neighbouring threads take neighbouring chunks, but only four of them if they will be transposed. */
  static TN_METHOD piece piece_at(int turn) {
    constexpr tn_u32 across = k_major ? k / TN_CHUNK : lines / TN_CHUNK % 4 == 0 ? 4 : 2;
    const tn_u32 number = TN_THREAD + turn * TN_THREADS, minor = number % across * TN_CHUNK, major = number / across;
    const bool exists = (turn + 1) * TN_THREADS <= pieces || number < pieces;
    if (k_major) return {(int)major, (int)minor, exists};
    constexpr tn_u32 down = k / piece_chunks;
    return {(int)(major / down * across * TN_CHUNK + minor), (int)(major % down * piece_chunks), exists};
  }

  tn_chunk chunks[turns][piece_chunks];

  /* `stride` is from one contiguous line to the next. A chunk that starts outside the operand becomes zero, and is not
   * read. One that only ends outside is read whole: it is aligned, so it cannot leave the buffer. */
  TN_METHOD void fetch(const tn_element *origin, tn_index stride, int lines_left, int k_left) {
    TN_UNROLL for (int turn = 0; turn < turns; turn++) {
      const piece p = piece_at(turn);
      TN_UNROLL for (int i = 0; i < piece_chunks; i++) {
        const tn_unsigned_index major = k_major ? p.line : p.element + i, minor = k_major ? p.element : p.line;
        chunks[turn][i] = 0;
        if (p.exists && p.line < lines_left && p.element + i < k_left) {
          chunks[turn][i] = *(const tn_chunk *)(origin + (major * stride + minor));
        }
      }
    }
  }

  TN_METHOD void stash(memory &to) const {
    TN_UNROLL for (int turn = 0; turn < turns; turn++) {
      const piece p = piece_at(turn);
      tn_element *first = to.at + offset(p.line) + p.element;
      if (!p.exists) continue;
      if constexpr (k_major) {
        *(tn_chunk *)first = chunks[turn][0];
      } else if constexpr (piece_chunks == 1) {
        TN_UNROLL for (int i = 0; i < TN_CHUNK; i++) first[offset(i)] = chunks[turn][0][i];
      } else {
        typedef tn_lanes<tn_element, 2> pair;
        TN_UNROLL for (int i = 0; i < TN_CHUNK; i++) {
          *(pair *)(first + offset(i)) = pair{chunks[turn][0][i], chunks[turn][1][i]};
        }
      }
    }
  }

  /* Clears what the last chunk of each line brought from past the end of K. */
  static TN_METHOD void trim(memory &stashed, int k_left) {
    TN_NO_UNROLL for (int line = TN_THREAD; k_major && line < lines; line += TN_THREADS) {
      TN_NO_UNROLL for (int i = k_left; i % TN_CHUNK != 0; i++) stashed.at[offset(line) + i] = 0;
    }
  }

  /* For the patch whose first row or column is `line`. */
  static TN_METHOD tn_fragment read_rows(const memory &from, int line, int element) {
    return tn_fragment_read(from.at + offset(tn_lane_row()) + (offset(line) + element));
  }

  static TN_METHOD tn_fragment read_cols(const memory &from, int line, int block, int element) {
    return tn_fragment_read(from.at + offset(tn_lane_col(block)) + (offset(line) + element));
  }
};

/* Adds the product of each strip's fragment and a step of the columns from `first_col` on. */
template <typename stage, int down, int across>
TN_DEVICE void tn_multiply_step(tn_patch (&sums)[down][across], const tn_fragment (&rows)[down],
                                const typename stage::memory &cols, int first_col, int element) {
  TN_UNROLL for (int j = 0; j < across; j++) {
    TN_UNROLL for (int block = 0; block < TN_BLOCKS; block++) {
      const tn_fragment col = stage::read_cols(cols, first_col + j * TN_SPAN, block, element);
      TN_UNROLL for (int i = 0; i < down; i++) tn_multiply(sums[i][j].blocks[block], rows[i], col);
    }
  }
}
