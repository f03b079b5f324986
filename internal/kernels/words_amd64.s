#include "go_asm.h"
#include "textflag.h"
#include "load_amd64.h"

#define ADD_WORDS(ADD) \
	XORQ    CX, CX;             \
loop:                           \
	VMOVDQU (SI)(CX*1), Y0;     \
	ADD     (DI)(CX*1), Y0, Y0; \
	VMOVDQU Y0, (DI)(CX*1);     \
	NEXT(loop, 32);             \
done:                           \
	VZEROUPPER

// func addWords32AVX2(size int, acc, data *byte)
TEXT ·addWords32AVX2(SB), NOSPLIT, $0-24
	MOVQ size+0(FP), BX
	MOVQ acc+8(FP), DI
	MOVQ data+16(FP), SI
	ADD_WORDS(VPADDD)
	RET

// func addWords64AVX2(size int, acc, data *byte)
TEXT ·addWords64AVX2(SB), NOSPLIT, $0-24
	MOVQ size+0(FP), BX
	MOVQ acc+8(FP), DI
	MOVQ data+16(FP), SI
	ADD_WORDS(VPADDQ)
	RET

// func accumulateWords32AVX2(n int, acc *uint64, data *byte)
TEXT ·accumulateWords32AVX2(SB), NOSPLIT, $0-24
	MOVQ n+0(FP), BX
	MOVQ acc+8(FP), DI
	MOVQ data+16(FP), SI
	XORQ CX, CX

loop:
	VPMOVZXDQ (SI)(CX*4), Y0
	VPADDQ    (DI)(CX*8), Y0, Y0
	VMOVDQU   Y0, (DI)(CX*8)
	NEXT(loop, 4)

done:
	VZEROUPPER
	RET
