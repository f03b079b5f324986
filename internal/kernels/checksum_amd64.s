#include "textflag.h"

// FOLD moves 32 bytes of remainder on by 128 bytes, and adds the data there.
#define FOLD(at, sum) \
	VPCLMULQDQ $0x00, Y4, sum, Y5 \
	VPCLMULQDQ $0x11, Y4, sum, sum \
	VPXOR      at(SI), Y5, Y5      \
	VPXOR      Y5, sum, sum

// func checksumAVX2(state uint32, data *byte, size int) uint32
// size is a multiple of 128, and at least 256.
TEXT ·checksumAVX2(SB), NOSPLIT, $128-28
	MOVL state+0(FP), AX
	MOVQ data+8(FP), SI
	MOVQ size+16(FP), CX
	LEAQ -128(SI)(CX*1), CX

	VMOVD   AX, X0
	VPXOR   (SI), Y0, Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU 64(SI), Y2
	VMOVDQU 96(SI), Y3

	// x^(1024+32) and x^(1024-32) modulo the polynomial, reflected and doubled.
	MOVQ        $0x6992cea2, AX
	MOVQ        $0x0d3b6092, BX
	VMOVQ       AX, X4
	VPINSRQ     $1, BX, X4, X4
	VINSERTI128 $1, X4, Y4, Y4

fold:
	ADDQ       $128, SI
	PREFETCHT0 2048(SI)
	PREFETCHT0 2112(SI)
	FOLD(0, Y0)
	FOLD(32, Y1)
	FOLD(64, Y2)
	FOLD(96, Y3)
	CMPQ       SI, CX
	JB         fold

	// The 128 bytes that are left have the checksum of the whole.
	VMOVDQU Y0, (SP)
	VMOVDQU Y1, 32(SP)
	VMOVDQU Y2, 64(SP)
	VMOVDQU Y3, 96(SP)
	VZEROUPPER
	XORL    AX, AX
	XORL    BX, BX

finish:
	CRC32Q (SP)(BX*8), AX
	INCQ   BX
	CMPQ   BX, $16
	JB     finish
	MOVL   AX, ret+24(FP)
	RET
