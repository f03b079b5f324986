#include "go_asm.h"
#include "textflag.h"
#include "load_amd64.h"

// There are too many clients for the CPU's prefetchers to follow, so each
// row's copy asks for the next tile's. A prefetch past the end is harmless.
#define AHEAD 128
#define SLICE_SIZE 24

#define COPY_FLOAT16(i, y) VCVTPH2PS (16*i)(SI), y

#define COPY_BFLOAT16(i, y) \
	VPMOVZXWD (16*i)(SI), y; \
	VPSLLD    $16, y, y

#define COPY_AS_IS(i, y) VMOVUPS (32*i)(SI), y

#define GATHER(label, COPY, size) \
label:                              \
	MOVQ       (R8), SI;            \
	LEAQ       (SI)(DX*size), SI;   \
	PREFETCHT1 AHEAD(SI);           \
	PREFETCHT1 (AHEAD+64)(SI);      \
	COPY(0, Y0);                    \
	COPY(1, Y1);                    \
	COPY(2, Y2);                    \
	COPY(3, Y3);                    \
	VMOVAPS    Y0, 0(DI);           \
	VMOVAPS    Y1, 32(DI);          \
	VMOVAPS    Y2, 64(DI);          \
	VMOVAPS    Y3, 96(DI);          \
	ADDQ       $const_rowBytes, DI; \
	ADDQ       $SLICE_SIZE, R8;     \
	NEXT(label, 1)

// func gatherAVX2(t, start int, tile *byte, clients *[]byte, clientCount int)
TEXT ·gatherAVX2(SB), NOSPLIT, $0-40
	MOVQ t+0(FP), AX
	MOVQ start+8(FP), DX
	MOVQ tile+16(FP), DI
	MOVQ clients+24(FP), R8
	MOVQ clientCount+32(FP), BX
	DISPATCH
	GATHER(float16, COPY_FLOAT16, 2)
	GATHER(bfloat16, COPY_BFLOAT16, 2)
	GATHER(float32, COPY_AS_IS, 4)
	GATHER(float64, COPY_AS_IS, 8)

done:
	VZEROUPPER
	RET

// ORDER puts the lesser of a and b in low and the greater in b, which frees a.
// Of +0 and -0 it may keep either twice, which no sum from +0 can show.
#define ORDER(MIN, MAX, a, b, low) \
	MIN a, b, low; \
	MAX a, b, b

#define READ_GROUP(column, p, a, b, c, d) \
	VMOVAPS (column+0*const_rowBytes)(p), a; \
	VMOVAPS (column+1*const_rowBytes)(p), b; \
	VMOVAPS (column+2*const_rowBytes)(p), c; \
	VMOVAPS (column+3*const_rowBytes)(p), d

#define WRITE_GROUP(column, p, a, b, c, d) \
	VMOVAPS a, (column+0*const_rowBytes)(p); \
	VMOVAPS b, (column+1*const_rowBytes)(p); \
	VMOVAPS c, (column+2*const_rowBytes)(p); \
	VMOVAPS d, (column+3*const_rowBytes)(p)

// SORT_GROUP orders the row pairs 0-1 2-3, 0-2 1-3, 1-2 of the group at SI.
#define SORT_GROUP(MIN, MAX, column) \
	READ_GROUP(column, SI, Y0, Y1, Y2, Y3); \
	ORDER(MIN, MAX, Y0, Y1, Y4);            \
	ORDER(MIN, MAX, Y2, Y3, Y5);            \
	ORDER(MIN, MAX, Y4, Y5, Y0);            \
	ORDER(MIN, MAX, Y1, Y3, Y4);            \
	ORDER(MIN, MAX, Y4, Y5, Y1);            \
	WRITE_GROUP(column, SI, Y0, Y1, Y5, Y3)

// MERGE_GROUPS takes rows 0 to 3 from SI and 4 to 7 from DX, and orders the
// pairs 0-4 1-5 2-6 3-7, 2-4 3-5, 1-2 3-4 5-6.
#define MERGE_GROUPS(MIN, MAX, column) \
	READ_GROUP(column, SI, Y0, Y1, Y2, Y3);   \
	READ_GROUP(column, DX, Y4, Y5, Y6, Y7);   \
	ORDER(MIN, MAX, Y0, Y4, Y8);              \
	ORDER(MIN, MAX, Y1, Y5, Y9);              \
	ORDER(MIN, MAX, Y2, Y6, Y10);             \
	ORDER(MIN, MAX, Y3, Y7, Y11);             \
	ORDER(MIN, MAX, Y10, Y4, Y2);             \
	ORDER(MIN, MAX, Y11, Y5, Y3);             \
	ORDER(MIN, MAX, Y9, Y2, Y1);              \
	ORDER(MIN, MAX, Y3, Y4, Y11);             \
	ORDER(MIN, MAX, Y5, Y6, Y12);             \
	WRITE_GROUP(column, SI, Y8, Y1, Y2, Y11); \
	WRITE_GROUP(column, DX, Y4, Y12, Y6, Y7)

// SORT takes the tile in DI, its size in AX, the network in R8 and its length in BX.
// Memory would be idle meanwhile, so each merge asks for one client's later row. The
// clients are in R9, their number in R10, and that row's offset in R11.
#define SORT(MIN, MAX) \
	MOVQ DI, SI;                 \
group:                           \
	SORT_GROUP(MIN, MAX, 0);     \
	SORT_GROUP(MIN, MAX, 32);    \
	SORT_GROUP(MIN, MAX, 64);    \
	SORT_GROUP(MIN, MAX, 96);    \
	ADDQ $const_groupBytes, SI;  \
	SUBQ $const_groupBytes, AX;  \
	JGT  group;                  \
merge:                           \
	SUBQ $1, BX;                 \
	JLT  done;                   \
	MOVL merge_low(R8), SI;      \
	MOVL merge_high(R8), DX;     \
	ADDQ DI, SI;                 \
	ADDQ DI, DX;                 \
	SUBQ $1, R10;                \
	JLT  fetched;                \
	MOVQ (R9), R12;              \
	PREFETCHT1 (R12)(R11*1);     \
	PREFETCHT1 64(R12)(R11*1);   \
	ADDQ $SLICE_SIZE, R9;        \
fetched:                         \
	MERGE_GROUPS(MIN, MAX, 0);   \
	MERGE_GROUPS(MIN, MAX, 32);  \
	MERGE_GROUPS(MIN, MAX, 64);  \
	MERGE_GROUPS(MIN, MAX, 96);  \
	ADDQ $merge__size, R8;       \
	JMP  merge;                  \
done:

// func sortFloat32AVX2(tile []byte, network []merge, clients [][]byte, ahead int)
TEXT ·sortFloat32AVX2(SB), NOSPLIT, $0-80
	MOVQ tile_base+0(FP), DI
	MOVQ tile_len+8(FP), AX
	MOVQ network_base+24(FP), R8
	MOVQ network_len+32(FP), BX
	MOVQ clients_base+48(FP), R9
	MOVQ clients_len+56(FP), R10
	MOVQ ahead+72(FP), R11
	SORT(VMINPS, VMAXPS)
	VZEROUPPER
	RET

// func sortFloat64AVX2(tile []byte, network []merge, clients [][]byte, ahead int)
TEXT ·sortFloat64AVX2(SB), NOSPLIT, $0-80
	MOVQ tile_base+0(FP), DI
	MOVQ tile_len+8(FP), AX
	MOVQ network_base+24(FP), R8
	MOVQ network_len+32(FP), BX
	MOVQ clients_base+48(FP), R9
	MOVQ clients_len+56(FP), R10
	MOVQ ahead+72(FP), R11
	SORT(VMINPD, VMAXPD)
	VZEROUPPER
	RET
