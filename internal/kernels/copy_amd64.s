#include "textflag.h"

// A prefetch past the end is harmless.
#define AHEAD 512

#define LINE(offset, state) \
	PREFETCHT0 AHEAD(SI)(offset);     \
	CRC32Q     0(SI)(offset), state;  \
	CRC32Q     8(SI)(offset), state;  \
	CRC32Q     16(SI)(offset), state; \
	CRC32Q     24(SI)(offset), state; \
	CRC32Q     32(SI)(offset), state; \
	CRC32Q     40(SI)(offset), state; \
	CRC32Q     48(SI)(offset), state; \
	CRC32Q     56(SI)(offset), state; \
	VMOVDQU    0(SI)(offset), Y0;     \
	VMOVDQU    32(SI)(offset), Y1;    \
	VMOVNTDQ   Y0, 0(DI)(offset);     \
	VMOVNTDQ   Y1, 32(DI)(offset)

// func copyAndChecksumAVX2(dst, src *byte, part int, states *[4]uint32)
TEXT ·copyAndChecksumAVX2(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ part+16(FP), DX
	MOVQ states+24(FP), AX
	MOVL 0(AX), R8
	MOVL 4(AX), R9
	MOVL 8(AX), R10
	MOVL 12(AX), R11

	// CX is 0, BX three parts, and R12 the end of the first.
	XORQ CX, CX
	LEAQ (DX)(DX*2), BX
	LEAQ (SI)(DX*1), R12

lines:
	LINE(CX*1, R8)
	LINE(DX*1, R9)
	LINE(DX*2, R10)
	LINE(BX*1, R11)
	ADDQ $64, SI
	ADDQ $64, DI
	CMPQ SI, R12
	JCS  lines

	// Other threads may read the copy next.
	SFENCE
	MOVL R8, 0(AX)
	MOVL R9, 4(AX)
	MOVL R10, 8(AX)
	MOVL R11, 12(AX)
	VZEROUPPER
	RET
